"""Streams of speech with transcripts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.cmvn import Moments
from stapes.batching.augment import distort, stretch
from stapes.batching.buckets import document_batches, shuffled_batches, sorted_batches
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.batching.mixing import Portion, draw_epoch
from stapes.batching.sources import Collate, Integers, Source
from stapes.corpus.manifest import Utterance
from stapes.nn.cmvn import normalise_then_mask
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class SpeechBatch:
    features: Tensor  # (utterances, frames, bins), before CMVN; padding holds any finite values
    lengths: Tensor  # on the host, like target_lengths, so that reading them never waits
    targets: Tensor  # (utterances, tokens), padded with blanks
    target_lengths: Tensor
    utterances: Sequence[Utterance]
    continues: Tensor  # whether each row goes on from that of the batch before, in its document

    @property
    def texts(self) -> list[str]:
        return [utterance.text for utterance in self.utterances]


@dataclass(frozen=True)
class LoadedSpeech:
    """A batch as a loader worker hands it over. `to` does the rest on the training device."""

    utterances: Sequence[Utterance]
    continues: Tensor
    # Joined, since each tensor from a worker takes a file descriptor, and a copy to the device.
    inputs: Tensor
    input_sizes: list[int]
    collate: Collate
    lengths: Tensor  # frames after the change of tempo
    frames: int  # padded
    targets: Tensor
    target_lengths: Tensor
    seeds: Sequence[int]
    augment: AugmentSettings | None
    hop_ms: float
    views: int
    speakers: Tensor | None  # (utterances, 2, bins): the mean and deviation of each one's speaker

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        frames = int(self.lengths.sum())
        counts = {
            "utterances": len(self.utterances),
            # The end counts as a token, so a batch of empty transcripts still has a size.
            "tokens": int(self.target_lengths.sum()) + len(self.utterances),
            "frames": frames,
            "padding": len(self.utterances) * self.frames - frames,
            "seconds": frames * self.hop_ms / 1000,
        }
        return {unit: self.views * count for unit, count in counts.items()}

    def to(self, device: torch.device) -> SpeechBatch:
        features, lengths = self.collate(list(self.inputs.to(device).split(self.input_sizes)))
        features = stretch(features, lengths, self.lengths, self.frames)
        features, lengths, targets, target_lengths = (
            torch.cat([tensor] * self.views)
            for tensor in (features, self.lengths, self.targets.to(device), self.target_lengths)
        )
        if self.augment:
            seeds = [seed + view for view in range(self.views) for seed in self.seeds]
            features = distort(features, lengths, seeds, self.augment, self.hop_ms)
        if self.speakers is not None:
            mean, deviation = torch.cat([self.speakers] * self.views).to(device).split(1, 1)
            features = normalise_then_mask(features, lambda values: (values - mean) / deviation)
        utterances, continues = [*self.utterances] * self.views, self.continues.repeat(self.views)
        return SpeechBatch(features, lengths, targets, target_lengths, utterances, continues)


@dataclass(frozen=True)
class SpeechStream:
    """A row of its plan is: utterance, index of its speed, frames after the tempo change, seed,
    and whether it continues a document."""

    utterances: Sequence[Utterance]
    source: Source
    vocabulary: Vocabulary
    portions: Sequence[Portion]  # the utterances that take part, by corpus
    shortest: Integers  # for each utterance, the fewest frames that augmentation may leave
    tokens: Integers  # and its number of tokens
    batch: BatchSettings
    augment: AugmentSettings | None  # None for a dev set, which is not shuffled either
    hop_ms: float
    views: int = 1  # a batch is repeated this often, with the same timing and other distortions
    speakers: Mapping[str, Moments] | None = None  # for CMVN by speaker
    documents: Sequence[Integers] = ()  # if given, each row of the batches follows these

    def plan(self, seed: int, epoch: int) -> list[Integers]:
        chosen, batch = draw_epoch(self.portions, seed, epoch), self.batch
        rng, count = np.random.default_rng([seed, epoch]), len(chosen)
        speeds = rng.integers(self.source.frames.shape[1], size=count)
        spread = self.augment.tempo if self.augment else 0
        tempos = rng.uniform(1 - spread, 1 + spread, count)
        frames = np.rint(self.source.frames[chosen, speeds] * tempos).astype(np.int64)
        if self._fixed_frames:
            frames = np.minimum(frames, self._fixed_frames)
        frames = np.maximum(frames, self.shortest[chosen])
        rows = np.column_stack(
            [chosen, speeds, frames, rng.integers(1 << 62, size=count), 0 * chosen]
        )
        padded, budget = self._padded(frames), int(batch.seconds * 1000 / self.hop_ms)
        if not self.augment:
            return [rows[indices] for indices in sorted_batches(padded, budget, batch.utterances)]
        if self.documents:
            row_of = np.zeros(len(self.utterances), np.int64)
            row_of[chosen], lanes = range(count), batch.utterances or round(budget / frames.mean())
            return [
                np.column_stack([rows[row_of[own], :-1], continues])
                for own, continues in document_batches(self.documents, max(lanes, 1), rng)
            ]
        batches = shuffled_batches(padded, budget, rng, batch.utterances, batch.buckets)
        if epoch <= batch.sorted_epochs:
            batches.sort(key=lambda indices: frames[indices].max())
        return [rows[indices] for indices in batches]

    def lengths(self, factor: int) -> Iterator[tuple[Utterance, int]]:
        """Those that take part, each with its frames at its fastest speed, after subsampling."""
        for at in chain.from_iterable(portion.members.tolist() for portion in self.portions):
            yield self.utterances[at], -(-int(self.source.frames[at].min()) // factor)

    def measure(self, rows: Integers) -> dict[str, float]:
        count, tokens = self.views * len(rows), self.tokens[rows[:, 0]] + 1
        frames = int(self._padded(rows[:, 2].max()))
        return {
            "tokens": self.views * int(tokens.sum()),
            "padded frames": count * frames,
            "pairs of frames": count * frames**2,
            "pairs of a frame and a token": count * frames * int(tokens.max()),
        }

    @property
    def _fixed_frames(self) -> int:
        return round(self.batch.pad_seconds * 1000 / self.hop_ms)

    def _padded(self, frames: Any) -> Any:
        frames = np.maximum(frames, self._fixed_frames)
        return frames + -frames % self.batch.pad_multiple

    def load(self, rows: Integers) -> LoadedSpeech:
        indices, speeds, lengths, seeds, continues = rows.T.tolist()
        utterances = [self.utterances[index] for index in indices]
        tokens = [
            torch.tensor(self.vocabulary.encode(u.text), dtype=torch.long) for u in utterances
        ]
        inputs = list(map(self.source.read, indices, speeds, seeds))
        return LoadedSpeech(
            utterances=utterances,
            continues=torch.tensor(continues).bool(),
            inputs=torch.cat(inputs),
            input_sizes=list(map(len, inputs)),
            collate=self.source.collate,
            lengths=torch.tensor(lengths),
            frames=int(self._padded(max(lengths))),
            targets=pad_sequence(tokens, batch_first=True),
            target_lengths=torch.tensor([len(row) for row in tokens]),
            seeds=seeds,
            augment=self.augment,
            hop_ms=self.hop_ms,
            views=self.views,
            speakers=self._moments(utterances),
        )

    def _moments(self, utterances: Sequence[Utterance]) -> Tensor | None:
        if self.speakers is None:
            return None
        owners = (self.speakers[utterance.speaker] for utterance in utterances)
        return torch.tensor(np.array([(own.mean, own.deviation) for own in owners], np.float32))
