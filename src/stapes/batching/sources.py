"""Where a stream's features come from: the archives, or the audio itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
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


class Source(Protocol):
    frames: Integers  # (utterances, speeds)

    def read(self, utterance: int, speed: int) -> Tensor:
        """One example's part of the input to `collate`. Runs in a loader worker."""

    @property
    def collate(self) -> Callable[[list[Tensor], torch.device], tuple[Tensor, Tensor]]:
        """Makes padded features on the device, and their lengths. It travels with each batch."""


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
    def collate(matrices: list[Tensor], device: torch.device) -> tuple[Tensor, Tensor]:
        features = pad_sequence(matrices, batch_first=True).to(device, non_blocking=True)
        return features, torch.tensor([len(matrix) for matrix in matrices])


class LiveFeatures:
    SPEEDS = 21  # evenly spaced over the range

    def __init__(
        self, settings: FeatureSettings, utterances: Sequence[Utterance], spread: float
    ) -> None:
        self.settings = settings
        self.utterances = utterances
        self.speeds = np.linspace(1 - spread, 1 + spread, self.SPEEDS)
        seconds = np.array([utterance.duration for utterance in utterances])[:, None] / self.speeds
        self.frames = np.rint(seconds * 1000 / settings.hop_ms).astype(np.int64)
        self.collate = _FbankOnDevice(settings)

    def read(self, utterance: int, speed: int) -> Tensor:
        clip = self.utterances[utterance]
        samples, rate = read_audio(Path(clip.audio), clip.start, clip.duration)
        return torch.from_numpy(
            resample(samples, rate, self.settings.sample_rate, self.speeds[speed])
        )


@dataclass(frozen=True)
class _FbankOnDevice:
    settings: FeatureSettings

    def __call__(self, waveforms: list[Tensor], device: torch.device) -> tuple[Tensor, Tensor]:
        return _fbank(self.settings, device)(waveforms)


@cache
def _fbank(settings: FeatureSettings, device: torch.device) -> Fbank:
    return Fbank(settings).to(device)
