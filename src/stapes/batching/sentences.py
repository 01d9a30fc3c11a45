"""Streams whose examples are a sentence to read and one or more to write."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stapes.batching.buckets import document_batches, shuffled_batches, sorted_batches
from stapes.batching.config import BatchSettings
from stapes.batching.screening import Integers
from stapes.corpus.manifest import Utterance


@dataclass(frozen=True)
class Sentences:
    """The tokens of many, in one array."""

    tokens: Integers
    starts: Integers
    lengths: Integers

    @classmethod
    def of(cls, sentences: Iterable[Sequence[int]]) -> Self:
        tokens, lengths = array("i"), array("q")
        for sentence in sentences:
            tokens.extend(sentence)
            lengths.append(len(sentence))
        tokens.append(0)  # padding reads this
        return cls(np.asarray(tokens), np.cumsum(lengths) - lengths, np.asarray(lengths))

    def rearranged(self, positions: Integers) -> Self:
        """Position -1 is an empty sentence."""
        lengths = self.lengths[positions] * (positions >= 0)
        return replace(self, starts=self.starts[positions], lengths=lengths)

    def padded(self, positions: Integers) -> Tensor:
        lengths = self.lengths[positions, None]
        steps = np.arange(lengths.max())
        places = np.where(steps < lengths, self.starts[positions, None] + steps, -1)
        return torch.from_numpy(self.tokens[places]).long()


@dataclass(frozen=True)
class SentenceBatch:
    utterances: Sequence[Utterance]
    source: Tensor  # (examples, tokens), padded with zeros
    targets: Sequence[Tensor]  # likewise
    continues: Tensor  # whether each row goes on from that of the batch before, in its document

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        tokens = sum(int(target.count_nonzero()) + len(target) for target in self.targets)
        return {"utterances": len(self.utterances), "tokens": tokens}

    def to(self, device: torch.device) -> Self:
        targets = [target.to(device) for target in self.targets]
        return replace(self, source=self.source.to(device), targets=targets)


@dataclass(frozen=True)
class SentenceStream:
    """A row of its plan is an utterance, and whether it continues a document."""

    utterances: Sequence[Utterance]
    source: Sentences  # one for each utterance
    targets: Sequence[Sentences]
    members: Integers  # the utterances that take part
    batch: BatchSettings
    training: bool
    documents: Sequence[Integers] = ()  # if given, each row of the batches follows these

    def plan(self, seed: int, epoch: int) -> list[Integers]:
        batch, rng = self.batch, np.random.default_rng([seed, epoch])
        sizes = self._longest(self.members)
        budget = (
            min(batch.tokens, int(sizes.sum()) // batch.fewest) if batch.fewest else batch.tokens
        )
        if self.documents:
            lanes = batch.utterances or max(1, round(budget / sizes.mean()))
            return [np.column_stack(two) for two in document_batches(self.documents, lanes, rng)]
        if self.training:
            batches = shuffled_batches(sizes, budget, rng, batch.utterances, batch.buckets)
            if epoch <= batch.sorted_epochs:
                batches.sort(key=lambda indices: sizes[indices].max())
        else:
            batches = sorted_batches(sizes, batch.tokens, batch.utterances)
        return [np.column_stack([self.members[own], 0 * own]) for own in batches]

    def measure(self, rows: Integers) -> dict[str, float]:
        longest = int(self._longest(rows[:, 0]).max())
        return {
            "tokens": sum(int((own.lengths[rows[:, 0]] + 1).sum()) for own in self.targets),
            "padded tokens": len(rows) * longest,
            "pairs of tokens": len(rows) * longest**2,
        }

    def load(self, rows: Integers) -> SentenceBatch:
        positions, continues = rows.T
        return SentenceBatch(
            [self.utterances[position] for position in positions.tolist()],
            self.source.padded(positions),
            [target.padded(positions) for target in self.targets],
            torch.tensor(continues).bool(),
        )

    def _longest(self, positions: Integers) -> Integers:
        return np.max([own.lengths[positions] for own in (self.source, *self.targets)], 0) + 1
