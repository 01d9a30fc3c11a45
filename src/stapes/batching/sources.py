"""Where a stream's features come from: the archives, or the audio itself."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.audio.reading import read_audio, resample
from stapes.audio.store import FeatureStore, feature_key
from stapes.corpus.manifest import Utterance

Integers = NDArray[np.int64]
Collate = Callable[[list[Tensor]], tuple[Tensor, Tensor]]


class Source(Protocol):
    frames: Integers  # (utterances, speeds)

    def read(self, utterance: int, speed: int) -> Tensor:
        """One example's part of the input to `collate`. Runs in a loader worker."""

    @property
    def collate(self) -> Collate:
        """Makes padded features and their lengths, on the training device."""


class StoredFeatures:
    def __init__(
        self,
        store: FeatureStore,
        split: str,
        utterances: Sequence[Utterance],
        speeds: Sequence[float],
    ) -> None:
        self.store = store
        known = store.locations(split)
        self.locations = [[known[feature_key(u.id, s)] for s in speeds] for u in utterances]
        frames = [[location.frames for location in copies] for copies in self.locations]
        self.frames = np.array(frames, np.int64).reshape(-1, len(speeds))

    def read(self, utterance: int, speed: int) -> Tensor:
        return torch.from_numpy(self.store.read(self.locations[utterance][speed]))

    @staticmethod
    def collate(matrices: list[Tensor]) -> tuple[Tensor, Tensor]:
        return pad_sequence(matrices, batch_first=True), torch.tensor(list(map(len, matrices)))


class LiveFeatures:
    SPEEDS = 21  # evenly spaced over the range

    def __init__(
        self, settings: FeatureSettings, utterances: Sequence[Utterance], spread: float
    ) -> None:
        self.settings = settings
        self.utterances = utterances
        self.speeds = np.linspace(1 - spread, 1 + spread, self.SPEEDS)
        seconds = np.array([utterance.duration for utterance in utterances])[:, None] / self.speeds
        self.samples = np.rint(seconds * settings.sample_rate).astype(np.int64)
        self.frames = np.vectorize(Fbank(settings).frame_count)(self.samples)
        self.collate = partial(_fbank_on_device, settings)

    def read(self, utterance: int, speed: int) -> Tensor:
        clip = self.utterances[utterance]
        samples, rate = read_audio(Path(clip.audio), clip.start, clip.duration)
        samples = resample(samples, rate, self.settings.sample_rate, self.speeds[speed])
        # The resampler may round the other way, and the plan has counted on these frames.
        missing = self.samples[utterance, speed] - len(samples)
        return torch.nn.functional.pad(torch.from_numpy(samples), (0, missing))


def _fbank_on_device(settings: FeatureSettings, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
    return _fbank(settings, waveforms[0].device)(waveforms)


@cache
def _fbank(settings: FeatureSettings, device: torch.device) -> Fbank:
    return Fbank(settings).to(device)
