"""Streams of short, equal pieces of audio, for models from waveforms to waveforms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stapes.audio.reading import Samples, fitted, read_clip, resample
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.batching.sources import Integers
from stapes.batching.waveform import WaveformAugmenter
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import Utterance, read_split, require_waveforms
from stapes.errors import StapesError

CONTEXT_SECONDS = 1  # on each side: it sets the level of added noise, and its echoes reach in
DEV_SEGMENTS = 128  # about so many, or else one from each utterance


@dataclass(frozen=True)
class Segments:
    utterances: Sequence[Utterance]
    clean: Tensor  # (segments, samples)
    noisy: Tensor  # the same, unless the stream corrupts them
    rate: int

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        return {"segments": len(self.clean), "seconds": self.clean.numel() / self.rate}

    def to(self, device: torch.device) -> Self:
        return replace(self, clean=self.clean.to(device), noisy=self.noisy.to(device))


@dataclass(frozen=True)
class SegmentStream:
    """A row of its plan is an utterance and a seed. An epoch has about as much audio as the set."""

    utterances: Sequence[Utterance]
    drawn: Integers  # each utterance, once for each of its segments in an epoch
    rate: int
    samples: int  # in a segment
    rows: int  # in a batch
    augmenter: WaveformAugmenter | None

    def plan(self, seed: int, epoch: int) -> list[Integers]:
        rng = np.random.default_rng([seed, epoch])
        rows = np.column_stack(
            [rng.permutation(self.drawn), rng.integers(1 << 62, size=len(self.drawn))]
        )
        return np.array_split(rows, -(-len(rows) // self.rows))

    def measure(self, rows: Integers) -> dict[str, float]:
        return {"samples": len(rows) * self.samples}

    def load(self, rows: Integers) -> Segments:
        pairs = torch.from_numpy(
            np.array([self._cut(index, seed) for index, seed in rows.tolist()])
        )
        utterances = [self.utterances[index] for index in rows[:, 0].tolist()]
        return Segments(utterances, pairs[:, 0], pairs[:, 1], self.rate)

    def _cut(self, index: int, seed: int) -> tuple[Samples, Samples]:
        utterance, rng = self.utterances[index], np.random.default_rng(seed)
        seconds = self.samples / self.rate
        start = rng.uniform(0, max(0, utterance.duration - seconds))
        context = CONTEXT_SECONDS if self.augmenter else 0.02  # enough for the resampler
        first, last = max(0, start - context), min(utterance.duration, start + seconds + context)
        clip = replace(utterance.clip, start=utterance.start + first, duration=last - first)
        clean = noisy = resample(*read_clip(clip), self.rate)
        if self.augmenter:
            noisy = self.augmenter.corrupt(clean, index, rng).clip(-1, 1)
        skip = round((start - first) * self.rate)
        return fitted(clean[skip:], self.samples), fitted(noisy[skip:], self.samples)


@dataclass(frozen=True)
class AudioData:
    """A prepared corpus, as the task of such a model sees it."""

    folder: Path
    batch: BatchSettings
    augment: AugmentSettings | None = None  # what makes the noisy copies
    findings: Findings = field(default_factory=Findings)
    excluded: dict[str, str] = field(default_factory=dict)  # filled as the streams are made

    def segments(self, split: str, rate: int, multiple: int) -> SegmentStream:
        """A segment's length is a whole `multiple` of samples."""
        require_waveforms(self.folder)
        utterances, batch = read_split(self.folder, split), self.batch
        counts = np.array([self._count(utterance, rate, split) for utterance in utterances])
        if not counts.any():
            raise StapesError(
                f"{self.folder}: has no usable training utterances. Check the limits in batch."
            )
        if split != "train":
            counts = counts.clip(max=max(1, DEV_SEGMENTS // len(counts)))
        samples = multiple * max(1, round(batch.segment_seconds * rate / multiple))
        rows = max(1, round(batch.seconds / batch.segment_seconds))
        return SegmentStream(
            utterances,
            np.arange(len(counts)).repeat(counts),
            rate,
            samples,
            min(rows, batch.utterances or rows),
            WaveformAugmenter(self.augment, rate, utterances) if self.augment else None,
        )

    def _count(self, utterance: Utterance, rate: int, split: str) -> int:
        if 0 < utterance.rate < rate:
            self.findings.add("upsampled", utterance.id, f"from {utterance.rate} Hz")
        if split == "train" and (reason := self.batch.reason_to_drop(utterance.duration, 0)):
            self.excluded[utterance.id] = reason
            self.findings.add("left_out", utterance.id, reason)
            return 0
        return max(1, round(utterance.duration / self.batch.segment_seconds))
