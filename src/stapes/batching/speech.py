"""Batches of whole utterances with their transcripts, with dynamic batching and augmentation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stapes.audio.cmvn import Moments
from stapes.audio.pauses import speech_span
from stapes.batching.augment import augment_features, stretch
from stapes.batching.buckets import (
    JITTER,
    TIES_ONLY,
    document_batches,
    padded_lengths,
    shuffled_batches,
    sorted_batches,
)
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.mixing import Portion, draw_epoch
from stapes.batching.sources import Collate, Integers, Source
from stapes.corpus.manifest import Utterance
from stapes.nn.cmvn import normalise_then_mask
from stapes.nn.padding import upload
from stapes.nn.sentences import padded
from stapes.text.tokenizer import Tokenizer

UNTRIMMED_EVERY = 6  # one utterance in this many keeps its silence, as inference does not trim


@dataclass(frozen=True)
class SpeechBatch:
    """A batch of B utterances on the training device.

    Attributes:
        features: (B, frames, bins), before CMVN. The padding may hold any finite values.
        lengths: Frames in each utterance, (B,). On the CPU, so that reading them never waits.
        targets: Token ids (B, U), padded with the tokenizer's `pad_id`.
        target_lengths: Tokens in each transcript, (B,), also on the CPU.
        utterances: Their entries in the manifest.
        continues: (B,), true where a row continues the document of that row in the previous batch.
    """

    features: Tensor
    lengths: Tensor
    targets: Tensor
    target_lengths: Tensor
    utterances: Sequence[Utterance]
    continues: Tensor

    @property
    def texts(self) -> list[str]:
        return [utterance.text for utterance in self.utterances]


@dataclass(frozen=True)
class LoadedSpeech:
    """A batch as a loader worker hands it over. `to` does the rest on the training device."""

    utterances: Sequence[Utterance]
    continues: Tensor
    # Concatenated, since each tensor from a worker costs a file descriptor and a copy to the GPU.
    inputs: Tensor
    input_sizes: list[int]
    collate: Collate
    lengths: Tensor  # frames after tempo perturbation
    frames: int  # the length that the batch is padded to
    targets: Tensor
    target_lengths: Tensor
    seeds: Sequence[int]
    augment: AugmentSettings | None
    hop_ms: float
    views: int
    speakers: Tensor | None  # (utterances, 2, bins): the mean and deviation of each one's speaker
    is_encoded: bool = (
        False  # the inputs are frozen layers' outputs, with fewer frames than planned
    )

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        frames = int(self.lengths.sum())
        counts = {
            "utterances": len(self.utterances),
            # EOS counts as a token, so a batch of empty transcripts still has a size.
            "tokens": int(self.target_lengths.sum()) + len(self.utterances),
            "frames": frames,
            "padding": len(self.utterances) * self.frames - frames,
            "seconds": frames * self.hop_ms / 1000,
        }
        return {unit: self.views * count for unit, count in counts.items()}

    def to(self, device: torch.device) -> SpeechBatch:
        """Move to the device, and there compute any features, pad them and augment them."""
        features, lengths = self.collate(list(upload(self.inputs, device).split(self.input_sizes)))
        if not self.is_encoded:
            features, lengths = stretch(features, lengths, self.lengths, self.frames), self.lengths
        features, lengths, targets, target_lengths = (
            torch.cat([tensor] * self.views)
            for tensor in (features, lengths, upload(self.targets, device), self.target_lengths)
        )
        if self.augment:
            seeds = [seed + view for view in range(self.views) for seed in self.seeds]
            features = augment_features(features, lengths, seeds, self.augment, self.hop_ms)
        if self.speakers is not None:
            mean, deviation = upload(torch.cat([self.speakers] * self.views), device).split(1, 1)
            features = normalise_then_mask(features, lambda values: (values - mean) / deviation)
        utterances, continues = [*self.utterances] * self.views, self.continues.repeat(self.views)
        return SpeechBatch(features, lengths, targets, target_lengths, utterances, continues)


class SpeechColumns(NamedTuple):
    """The columns of a planned batch, which has a row for each utterance."""

    utterance: Integers  # an index into the stream's utterances
    speed: Integers  # an index into the source's speed factors
    frames: Integers  # after speed and tempo perturbation
    seed: Integers  # for its augmentation
    continues: Integers  # 1 if it continues the document of this row in the previous batch


@dataclass(frozen=True)
class SpeechStream:
    """Plans and loads batches of utterances. `SpeechColumns` names the columns of a plan."""

    utterances: Sequence[Utterance]
    source: Source
    tokenizer: Tokenizer
    portions: Sequence[Portion]  # the utterances that take part, by corpus
    shortest: Integers  # for each utterance, the fewest frames that augmentation may leave
    tokens: Integers  # for each utterance, its number of tokens
    batch: UtteranceBatchSettings
    augment: AugmentSettings | None  # None for a dev set, which is not shuffled either
    hop_ms: float
    views: int = 1  # copies of each utterance in a batch: equally long, but augmented separately
    speakers: Mapping[str, Moments] | None = None  # for CMVN by speaker
    documents: Sequence[Integers] = ()  # if given, each row of successive batches follows these
    is_encoded: bool = False  # as in `LoadedSpeech`

    def epoch_batches(self, seed: int, epoch: int) -> list[Integers]:
        """Draw each utterance's speed, tempo and seed, and group the utterances into batches."""
        chosen, batch = draw_epoch(self.portions, seed, epoch), self.batch
        rng, count = np.random.default_rng([seed, epoch]), len(chosen)
        speeds = rng.integers(self.source.frames.shape[1], size=count)
        spread = self.augment.tempo if self.augment else 0
        tempos = rng.uniform(1 - spread, 1 + spread, count)
        frames = np.rint(self.source.frames[chosen, speeds] * tempos).astype(np.int64)
        if self._fixed_frames:
            frames = np.minimum(frames, self._fixed_frames)
        frames = np.maximum(frames, self.shortest[chosen])
        seeds = rng.integers(1 << 62, size=count)
        columns = SpeechColumns(chosen, speeds, frames, seeds, continues=np.zeros_like(chosen))
        rows = np.column_stack(columns)
        sizes, budget = self._padded(frames), int(batch.seconds * 1000 / self.hop_ms)
        if not self.augment:
            return [rows[indices] for indices in sorted_batches(sizes, budget, batch.utterances)]
        if self.documents:
            row_of = np.zeros(len(self.utterances), np.int64)
            row_of[chosen] = range(count)
            batch_size = max(batch.utterances or round(budget / frames.mean()), 1)
            return [
                np.column_stack(SpeechColumns(*rows[row_of[members]].T)._replace(continues=flags))
                for members, flags in document_batches(self.documents, batch_size, rng)
            ]
        # In strict order, each padded length has one batch size.
        jitter = TIES_ONLY if batch.pad_step else JITTER
        batches = shuffled_batches(sizes, budget, rng, batch.utterances, batch.buckets, jitter)
        if epoch <= batch.sorted_epochs:
            batches.sort(key=lambda indices: frames[indices].max())
        return [rows[indices] for indices in batches]

    def lengths(self, factor: int) -> Iterator[tuple[Utterance, int]]:
        """Yield each utterance in use, with its frames at the fastest speed, over `factor`."""
        for index in chain.from_iterable(portion.members.tolist() for portion in self.portions):
            yield self.utterances[index], -(-int(self.source.frames[index].min()) // factor)

    def lengths_of(self, rows: Integers) -> list[float]:
        return (SpeechColumns(*rows.T).frames * self.hop_ms / 1000).tolist()

    def sets_of(self, rows: Integers) -> list[str]:
        return [self.utterances[at].subset for at in SpeechColumns(*rows.T).utterance.tolist()]

    def measure(self, rows: Integers) -> dict[str, float]:
        columns = SpeechColumns(*rows.T)
        count, tokens = self.views * len(rows), self.tokens[columns.utterance] + 1
        frames = int(self._padded(columns.frames).max())
        return {
            "tokens": self.views * int(tokens.sum()),
            "padded frames": count * frames,
            "pairs of frames": count * frames**2,
            "pairs of a frame and a token": count * frames * int(tokens.max()),
        }

    @property
    def _fixed_frames(self) -> int:
        return round(self.batch.pad_seconds * 1000 / self.hop_ms)

    def _padded(self, frames: Integers) -> Integers:
        frames = np.maximum(frames, self._fixed_frames)
        return padded_lengths(frames, self.batch.pad_multiple, self.batch.pad_step)

    def load(self, rows: Integers) -> LoadedSpeech:
        columns = SpeechColumns(*rows.T)
        indices, seeds = columns.utterance.tolist(), columns.seed.tolist()
        utterances = [self.utterances[index] for index in indices]
        tokens = [self.tokenizer.encode(utterance.text) for utterance in utterances]
        inputs = list(map(self.source.read, indices, columns.speed.tolist(), seeds))
        frames = columns.frames
        if self.augment and self.augment.trim_db:
            trimmed = [
                waveform[self.speech_in(waveform, index)] if seed % UNTRIMMED_EVERY else waveform
                for waveform, index, seed in zip(inputs, indices, seeds, strict=True)
            ]
            frames = frames - np.array(list(map(len, inputs))) + np.array(list(map(len, trimmed)))
            inputs = trimmed
        return LoadedSpeech(
            utterances=utterances,
            continues=torch.tensor(columns.continues.tolist()).bool(),
            inputs=torch.cat(inputs),
            input_sizes=list(map(len, inputs)),
            collate=self.source.collate,
            lengths=torch.tensor(frames.tolist()),
            frames=int(self._padded(frames).max()),
            targets=padded(tokens, self.tokenizer.pad_id),
            target_lengths=torch.tensor([len(row) for row in tokens]),
            seeds=seeds,
            augment=self.augment,
            hop_ms=self.hop_ms,
            views=self.views,
            speakers=self._moments(utterances),
            is_encoded=self.is_encoded,
        )

    def speech_in(self, waveform: Tensor, utterance: int) -> slice:
        """What `augment.trim_db` leaves of an utterance: all, if its tokens would not fit less."""
        if self.augment and self.augment.trim_db:
            span = speech_span(waveform.numpy(), round(1000 / self.hop_ms), self.augment.trim_db)
            if span.stop - span.start >= self.shortest[utterance]:
                return span
        return slice(0, len(waveform))

    def _moments(self, utterances: Sequence[Utterance]) -> Tensor | None:
        if self.speakers is None:
            return None
        moments = (self.speakers[utterance.speaker] for utterance in utterances)
        return torch.tensor(np.array([(m.mean, m.deviation) for m in moments], np.float32))
