"""Batches of text, whose examples are a source sentence and one or more target sentences."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stapes.batching.buckets import document_batches, shuffled_batches, sorted_batches
from stapes.batching.config import SentenceBatchSettings
from stapes.batching.mixing import Portion, draw_epoch
from stapes.batching.screening import Integers
from stapes.corpus.manifest import Utterance
from stapes.nn.padding import upload


@dataclass(frozen=True)
class Sentences:
    """The token ids of many sentences, packed into one array."""

    tokens: Integers
    starts: Integers
    lengths: Integers
    pad_id: int

    @classmethod
    def of(cls, sentences: Iterable[Sequence[int]], pad_id: int) -> Self:
        """Pack these sentences of token ids."""
        tokens, lengths = array("i"), array("q")
        for sentence in sentences:
            tokens.extend(sentence)
            lengths.append(len(sentence))
        tokens.append(pad_id)  # padding reads this
        return cls(np.asarray(tokens), np.cumsum(lengths) - lengths, np.asarray(lengths), pad_id)

    def rearranged(self, positions: Integers) -> Self:
        """The sentences at these positions, without a copy. Position -1 gives an empty one."""
        lengths = np.where(positions >= 0, self.lengths[positions], 0)
        return replace(self, starts=self.starts[positions], lengths=lengths)

    def padded(self, positions: Integers) -> Tensor:
        """The sentences at these positions as a batch (sentences, tokens), padded with `pad_id`."""
        lengths = self.lengths[positions, None]
        steps = np.arange(lengths.max())
        places = np.where(steps < lengths, self.starts[positions, None] + steps, -1)
        return torch.from_numpy(self.tokens[places]).long()


@dataclass(frozen=True)
class SentenceBatch:
    """A batch of source sentences with their targets."""

    utterances: Sequence[Utterance]
    source: Tensor  # (examples, tokens), padded with the source tokenizer's `pad_id`
    targets: Sequence[Tensor]  # each (examples, tokens), padded with `pad_id`
    pad_id: int
    continues: Tensor  # true where a row continues the document of that row in the previous batch

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self.utterances]

    @property
    def counts(self) -> Mapping[str, float]:
        tokens = sum(int((target != self.pad_id).sum()) + len(target) for target in self.targets)
        return {"utterances": len(self.utterances), "tokens": tokens}

    def to(self, device: torch.device) -> Self:
        targets = [upload(target, device) for target in self.targets]
        return replace(self, source=upload(self.source, device), targets=targets)


class SentenceColumns(NamedTuple):
    """The columns of a planned batch, which has a row for each example."""

    utterance: Integers  # an index into the stream's utterances
    continues: Integers  # 1 if it continues the document of this row in the previous batch


@dataclass(frozen=True)
class SentenceStream:
    """Plans and loads batches of sentences. `SentenceColumns` names the columns of a plan."""

    utterances: Sequence[Utterance]
    source: Sentences  # one for each utterance
    targets: Sequence[Sentences]
    members: Integers  # the utterances that take part
    batch: SentenceBatchSettings
    training: bool
    documents: Sequence[Integers] = ()  # if given, each row of successive batches follows these
    portions: Sequence[Portion] = ()  # if given, an epoch is drawn from these

    def epoch_batches(self, seed: int, epoch: int) -> list[Integers]:
        batch, rng = self.batch, np.random.default_rng([seed, epoch])
        chosen = draw_epoch(self.portions, seed, epoch) if self.portions else self.members
        sizes = self._longest(chosen)
        budget = (
            min(batch.tokens, int(sizes.sum()) // batch.fewest) if batch.fewest else batch.tokens
        )
        if self.documents:
            batch_size = batch.utterances or max(1, round(budget / sizes.mean()))
            return [
                np.column_stack(SentenceColumns(members, continues))
                for members, continues in document_batches(self.documents, batch_size, rng)
            ]
        if self.training:
            batches = shuffled_batches(sizes, budget, rng, batch.utterances, batch.buckets)
            if epoch <= batch.sorted_epochs:
                batches.sort(key=lambda indices: sizes[indices].max())
        else:
            batches = sorted_batches(sizes, batch.tokens, batch.utterances)
        return [
            np.column_stack(SentenceColumns(chosen[indices], np.zeros_like(indices)))
            for indices in batches
        ]

    def lengths_of(self, rows: Integers) -> list[float]:
        return (self._longest(SentenceColumns(*rows.T).utterance) - 1).tolist()

    def sets_of(self, rows: Integers) -> list[str]:
        return [self.utterances[at].subset for at in SentenceColumns(*rows.T).utterance.tolist()]

    def measure(self, rows: Integers) -> dict[str, float]:
        positions = SentenceColumns(*rows.T).utterance
        longest = int(self._longest(positions).max())
        return {
            "tokens": sum(int((side.lengths[positions] + 1).sum()) for side in self.targets),
            "padded tokens": len(rows) * longest,
            "pairs of tokens": len(rows) * longest**2,
        }

    def load(self, rows: Integers) -> SentenceBatch:
        columns = SentenceColumns(*rows.T)
        positions = columns.utterance
        return SentenceBatch(
            [self.utterances[position] for position in positions.tolist()],
            self.source.padded(positions),
            [target.padded(positions) for target in self.targets],
            self.targets[0].pad_id,
            torch.tensor(columns.continues).bool(),
        )

    def _longest(self, positions: Integers) -> Integers:
        return np.max([side.lengths[positions] for side in (self.source, *self.targets)], 0) + 1
