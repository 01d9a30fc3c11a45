"""Where a stream's features come from: stored archives, or on-the-fly extraction."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FrontEndSettings
from stapes.audio.front_end import build_front_end
from stapes.audio.store import FeatureStore
from stapes.batching.config import AugmentSettings
from stapes.batching.waveform import WaveformAugmenter
from stapes.corpus.manifest import Utterance

Integers = NDArray[np.int64]
Collate = Callable[[list[Tensor]], tuple[Tensor, Tensor]]


class Source(Protocol):
    """Supplies the features of one split's utterances."""

    @property
    def frames(self) -> NDArray[np.integer]:
        """The number of frames of each utterance at each speed, (utterances, speeds)."""

    def read(self, utterance: int, speed: int, seed: int) -> Tensor:
        """Read one utterance's features or waveform for `collate`. Runs in a loader worker."""

    @property
    def collate(self) -> Collate:
        """The function that makes padded features and their lengths, on the training device."""


# Replaces the waveforms of the utterances at some indices with what frozen layers make of them.
Encode = Callable[[Source, Sequence[Utterance], Integers], Source]


def padded(matrices: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The `Collate` of a source that reads finished matrices (T, D)."""
    return pad_sequence(matrices, batch_first=True), torch.tensor(list(map(len, matrices)))


class StoredFeatures:
    """Reads the features that the `features` stage stored."""

    def __init__(self, store: FeatureStore, split: str) -> None:
        self.table = store.table(split)
        self.frames, self.collate = self.table.frames, padded

    def read(self, utterance: int, speed: int, seed: int) -> Tensor:
        return torch.from_numpy(self.table.read(utterance, speed))


class LiveFeatures:
    """Computes features on the fly: workers augment the audio, and the device extracts them."""

    def __init__(
        self,
        settings: FrontEndSettings,
        augment: AugmentSettings,
        utterances: Sequence[Utterance],
        seconds: NDArray[np.float64],
    ) -> None:
        self.speeds, self.seconds = augment.speeds(settings.speeds), seconds
        self.rate, self.keeps_length = settings.sample_rate, not augment.pitch
        self.min_samples = settings.frame_samples
        self.augmenter = WaveformAugmenter(augment, self.rate, utterances)
        self.frames = np.empty((len(seconds), len(self.speeds)), np.int32)
        for column, speed in enumerate(self.speeds):
            self.frames[:, column] = settings.frame_count(np.rint(seconds / speed * self.rate))
        self.collate = partial(_features_on_device, settings)

    def read(self, utterance: int, speed: int, seed: int) -> Tensor:
        samples = self.augmenter(utterance, self.speeds[speed], seed)
        # The resampler may round the other way, and a trusted duration may be a little off.
        planned = round(self.seconds[utterance] / self.speeds[speed] * self.rate)
        wanted = planned if self.keeps_length else max(len(samples), self.min_samples)
        return nn.functional.pad(torch.from_numpy(samples), (0, wanted - len(samples)))


def _features_on_device(
    settings: FrontEndSettings, waveforms: list[Tensor]
) -> tuple[Tensor, Tensor]:
    return _front_end(settings, waveforms[0].device)(waveforms)


@cache
def _front_end(settings: FrontEndSettings, device: torch.device) -> nn.Module:
    return build_front_end(settings).to(device)
