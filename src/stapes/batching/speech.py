"""Streams of speech with transcripts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.store import FeatureStore
from stapes.batching.augment import distort, stretch
from stapes.batching.buckets import shuffled_batches, sorted_batches
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.batching.sources import Collate, Integers, LiveFeatures, Source, StoredFeatures
from stapes.corpus.manifest import Utterance, read_split
from stapes.errors import StapesError
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class SpeechBatch:
    features: Tensor  # (utterances, frames, bins), before CMVN; padding holds any finite values
    lengths: Tensor  # on the host, like target_lengths, so that reading them never waits
    targets: Tensor  # (utterances, tokens), padded with blanks
    target_lengths: Tensor
    texts: Sequence[str]


@dataclass(frozen=True)
class LoadedSpeech:
    """A batch as a loader worker hands it over. `to` does the rest on the training device."""

    ids: Sequence[str]
    texts: Sequence[str]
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

    @property
    def counts(self) -> Mapping[str, float]:
        frames = int(self.lengths.sum())
        counts = {
            "utterances": len(self.ids),
            # The end counts as a token, so a batch of empty transcripts still has a size.
            "tokens": int(self.target_lengths.sum()) + len(self.ids),
            "frames": frames,
            "padding": len(self.ids) * self.frames - frames,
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
        return SpeechBatch(features, lengths, targets, target_lengths, [*self.texts] * self.views)


@dataclass(frozen=True)
class SpeechStream:
    """A row of its plan is: utterance, index of its speed, frames after the tempo change, seed."""

    utterances: Sequence[Utterance]
    source: Source
    vocabulary: Vocabulary
    usable: Integers  # the utterances that take part
    shortest: Integers  # for each, the fewest frames that augmentation may leave
    batch: BatchSettings
    augment: AugmentSettings | None  # None for a dev set, which is not shuffled either
    hop_ms: float
    views: int = 1  # a batch is repeated this often, with the same timing and other distortions

    def plan(self, seed: int, epoch: int) -> list[Integers]:
        rng, count = np.random.default_rng([seed, epoch]), len(self.usable)
        speeds = rng.integers(self.source.frames.shape[1], size=count)
        spread = self.augment.tempo if self.augment else 0
        tempos = rng.uniform(1 - spread, 1 + spread, count)
        frames = np.rint(self.source.frames[self.usable, speeds] * tempos).astype(np.int64)
        frames = np.maximum(frames, self.shortest)
        rows = np.column_stack([self.usable, speeds, frames, rng.integers(1 << 62, size=count)])
        padded = frames + -frames % self.batch.pad_multiple
        budget = int(self.batch.seconds * 1000 / self.hop_ms)
        batches = (
            shuffled_batches(padded, budget, rng)
            if self.augment
            else sorted_batches(padded, budget)
        )
        return [rows[indices] for indices in batches]

    def load(self, rows: Integers) -> LoadedSpeech:
        indices, speeds, lengths, seeds = rows.T.tolist()
        utterances = [self.utterances[index] for index in indices]
        tokens = [
            torch.tensor(self.vocabulary.encode(u.text), dtype=torch.long) for u in utterances
        ]
        inputs = list(map(self.source.read, indices, speeds))
        return LoadedSpeech(
            ids=[utterance.id for utterance in utterances],
            texts=[utterance.text for utterance in utterances],
            inputs=torch.cat(inputs),
            input_sizes=list(map(len, inputs)),
            collate=self.source.collate,
            lengths=torch.tensor(lengths),
            frames=max(lengths) + -max(lengths) % self.batch.pad_multiple,
            targets=pad_sequence(tokens, batch_first=True),
            target_lengths=torch.tensor([len(row) for row in tokens]),
            seeds=seeds,
            augment=self.augment,
            hop_ms=self.hop_ms,
            views=self.views,
        )


@dataclass(frozen=True)
class SpeechData:
    """A prepared corpus, as a recogniser's task sees it."""

    folder: Path
    store: FeatureStore
    vocabulary: Vocabulary
    batch: BatchSettings
    augment: AugmentSettings

    def training_stream(
        self, fewest_frames: Callable[[Sequence[int]], int], views: int = 1
    ) -> tuple[SpeechStream, dict[str, str]]:
        """The stream, and the reason for each utterance that it leaves out."""
        utterances, settings = read_split(self.folder, "train"), self.store.settings
        source: Source = (
            LiveFeatures(settings, utterances, self.augment.speed)
            if self.augment.speed
            else StoredFeatures(self.store, "train", utterances, settings.speeds)
        )
        needed = np.array([fewest_frames(self.vocabulary.encode(u.text)) for u in utterances])
        frames = np.median(source.frames, axis=1)
        fits = (frames >= needed) & (source.frames.min(1) > 0)
        excluded = {
            utterances[i].id: f"its tokens need {needed[i]} frames, and it has {frames[i]:.0f}"
            for i in np.flatnonzero(~fits)
        }
        if len(excluded) > len(utterances) / 2:
            key, reason = next(iter(excluded.items()))
            raise StapesError(
                f"{self.folder}: {len(excluded)} of {len(utterances)} training utterances are too "
                f"short for their transcripts, such as {key}: {reason}. Lower "
                "model.encoder.subsampling, or use longer tokens (vocab.type, vocab.size)."
            )
        stream = self._stream(utterances, source, fits, needed, self.augment)
        return replace(stream, views=views), excluded

    def dev_stream(self) -> SpeechStream:
        utterances = read_split(self.folder, "dev")
        source = StoredFeatures(self.store, "dev", utterances, [1.0])
        frames = source.frames[:, 0]
        return self._stream(utterances, source, frames > 0, frames, None)

    def _stream(
        self,
        utterances: Sequence[Utterance],
        source: Source,
        usable: np.ndarray,
        shortest: Integers,
        augment: AugmentSettings | None,
    ) -> SpeechStream:
        indices, hop_ms = np.flatnonzero(usable), self.store.settings.hop_ms
        return SpeechStream(
            utterances,
            source,
            self.vocabulary,
            indices,
            shortest[indices],
            self.batch,
            augment,
            hop_ms,
        )
