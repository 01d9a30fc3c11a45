"""Batches of fixed-length audio segments, for vocoders and speech enhancement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stapes.audio.reading import Samples, fitted, read_clip, resample
from stapes.batching.config import AugmentSettings, SegmentBatchSettings
from stapes.batching.sources import Integers
from stapes.batching.waveform import WaveformAugmenter
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import Utterance, read_split, require_waveforms
from stapes.errors import StapesError
from stapes.nn.padding import upload

# Audio that is read on each side of a segment. It counts towards the signal level that sets the
# SNR, and its reverberation reaches into the segment.
CONTEXT_SECONDS = 1
DEV_SEGMENTS = 128  # validation takes about this many, but at least one from each utterance
LISTENED_CLIPS, LISTENED_SECONDS = 3, 3


@dataclass(frozen=True)
class Segments:
    """A batch of clean segments and their noisy copies, at `rate` Hz."""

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
        return replace(self, clean=upload(self.clean, device), noisy=upload(self.noisy, device))


class SegmentColumns(NamedTuple):
    """The columns of a planned batch, which has a row for each segment."""

    utterance: Integers  # an index into the stream's utterances
    seed: Integers  # decides where the segment is cut, and how it is corrupted


@dataclass(frozen=True)
class SegmentStream:
    """Plans and loads batches of segments. `SegmentColumns` names the columns of a plan.

    An epoch has about as much audio as the set itself.
    """

    utterances: Sequence[Utterance]
    drawn: Integers  # each utterance, once for each of its segments in an epoch
    rate: int
    samples: int  # in a segment
    rows: int  # in a batch
    augmenter: WaveformAugmenter | None  # None if no noisy copies are wanted
    augments_pairs: bool  # whether a recorded noisy copy is corrupted further, as in training

    def epoch_batches(self, seed: int, epoch: int) -> list[Integers]:
        rng = np.random.default_rng([seed, epoch])
        shuffled = rng.permutation(self.drawn)
        seeds = rng.integers(1 << 62, size=len(self.drawn))
        rows = np.column_stack(SegmentColumns(shuffled, seeds))
        return np.array_split(rows, -(-len(rows) // self.rows))

    def measure(self, rows: Integers) -> dict[str, float]:
        return {"samples": len(rows) * self.samples}

    def load(self, rows: Integers) -> Segments:
        columns = SegmentColumns(*rows.T)
        indices, seeds = columns.utterance.tolist(), columns.seed.tolist()
        pairs = torch.from_numpy(np.array(list(map(self._cut, indices, seeds))))
        utterances = [self.utterances[index] for index in indices]
        return Segments(utterances, clean=pairs[:, 0], noisy=pairs[:, 1], rate=self.rate)

    def for_listening(self) -> Segments:
        """A few segments of a few seconds each, which are the same at every call."""
        samples = self.samples * max(round(LISTENED_SECONDS * self.rate / self.samples), 1)
        chosen = np.unique(self.drawn)[:LISTENED_CLIPS]
        return replace(self, samples=samples).load(np.column_stack(SegmentColumns(chosen, chosen)))

    def _cut(self, index: int, seed: int) -> tuple[Samples, Samples]:
        utterance, rng = self.utterances[index], np.random.default_rng(seed)
        seconds = self.samples / self.rate
        start = rng.uniform(0, max(0, utterance.duration - seconds))
        context = CONTEXT_SECONDS if self.augmenter else 0.02  # enough for the resampler
        first, last = max(0, start - context), min(utterance.duration, start + seconds + context)
        clip = replace(utterance.clip, start=utterance.start + first, duration=last - first)
        clean = noisy = resample(*read_clip(clip), self.rate)
        if self.augmenter and utterance.noisy:
            recorded = read_clip(replace(clip, path=utterance.noisy))
            noisy = fitted(resample(*recorded, self.rate), len(clean))
        if self.augmenter and (self.augments_pairs or not utterance.noisy):
            noisy = self.augmenter.corrupt(noisy, index, rng).clip(-1, 1)
        skip = round((start - first) * self.rate)
        return fitted(clean[skip:], self.samples), fitted(noisy[skip:], self.samples)


@dataclass(frozen=True)
class AudioData:
    """A corpus's audio, for a vocoder or a speech enhancement model."""

    folder: Path
    batch: SegmentBatchSettings
    augment: AugmentSettings | None = None  # what makes the noisy copies
    findings: Findings = field(default_factory=Findings)
    excluded: dict[str, str] = field(default_factory=dict)  # filled as the streams are made

    def segments(self, split: str, rate: int, multiple: int) -> SegmentStream:
        """A stream of one split's segments at `rate` Hz, each a multiple of `multiple` samples."""
        require_waveforms(self.folder)
        utterances, batch = read_split(self.folder, split), self.batch
        if self.augment and not (self.augment.needs_waveform or all(u.noisy for u in utterances)):
            raise StapesError(
                "a denoiser needs something to remove. Give it pairs of clean and noisy audio, or "
                "set augment.noise.folder, or augment.steady.chance=1."
            )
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
            augments_pairs=split == "train",
        )

    def _count(self, utterance: Utterance, rate: int, split: str) -> int:
        if 0 < utterance.rate < rate:
            self.findings.add("upsampled", utterance.id, f"from {utterance.rate} Hz")
        if split == "train" and (reason := self.batch.why_not_this_long(utterance.duration)):
            self.excluded[utterance.id] = reason
            self.findings.add("left_out", utterance.id, reason)
            return 0
        return max(1, round(utterance.duration / self.batch.segment_seconds))
