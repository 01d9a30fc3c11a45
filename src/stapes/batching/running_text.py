"""Batches of running text, for language models trained with truncated BPTT.

The sentences form one long sequence of tokens, with EOS between them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.batching.config import RunningTextBatchSettings
from stapes.batching.screening import Integers
from stapes.nn.padding import upload

DEV_WINDOW = 1000  # tokens in each window of validation, which starts from an empty state


@dataclass(frozen=True)
class TextBatch:
    """A window of tokens from each of several places in the text."""

    ids: Sequence[str]
    tokens: Tensor  # (rows, length + 1): each predicts the next
    lengths: Tensor  # (rows,): the predictions in each row that are not padding
    continues: Tensor  # (rows,): true where a row continues that row of the previous batch

    @property
    def counts(self) -> Mapping[str, float]:
        return {"tokens": int(self.lengths.sum())}

    def to(self, device: torch.device) -> Self:
        return replace(self, tokens=upload(self.tokens, device))


class TextColumns(NamedTuple):
    """The columns of a planned batch, which has a row for each window."""

    start: Integers  # the position of its first input token
    length: Integers  # the number of tokens that it predicts
    continues: Integers  # 1 if it continues this row of the previous batch


@dataclass(frozen=True)
class TextStream:
    """Plans and loads batches of running text. `TextColumns` names the columns of a plan."""

    name: str
    tokens: NDArray[np.int32]  # circular: the last sentence's EOS precedes the first sentence
    batch: RunningTextBatchSettings
    training: bool

    def epoch_batches(self, seed: int, epoch: int) -> list[Integers]:
        """Plan windows that predict each token once. Training starts at a random position."""
        total, window = len(self.tokens), self.batch.window
        if not self.training:
            starts = np.arange(0, total, DEV_WINDOW)
            lengths = np.minimum(DEV_WINDOW, total - starts)
            rows = np.column_stack(TextColumns(starts - 1, lengths, np.zeros_like(starts)))
            batch_size = max(1, self.batch.tokens // DEV_WINDOW)
            return [
                rows[offset : offset + batch_size] for offset in range(0, len(rows), batch_size)
            ]
        count = max(1, min(self.batch.tokens, total) // window)
        first = np.random.default_rng([seed, epoch]).integers(total)
        edges = first + np.arange(count + 1) * total // count
        starts, sizes = edges[:-1], np.diff(edges)
        return [
            np.column_stack(
                TextColumns(
                    start=starts + offset,
                    length=np.clip(sizes - offset, 0, window),
                    continues=np.full(count, int(offset > 0)),
                )
            )
            for offset in range(0, sizes.max(), window)
        ]

    def measure(self, rows: Integers) -> dict[str, float]:
        return {"tokens": int(TextColumns(*rows.T).length.sum())}

    def load(self, rows: Integers) -> TextBatch:
        columns = TextColumns(*rows.T)
        steps = np.arange(max(columns.length.max(), 1) + 1)
        positions = (columns.start[:, None] + steps) % len(self.tokens)
        return TextBatch(
            [f"{self.name} token {first}" for first in positions[:, 0]],
            torch.from_numpy(self.tokens[positions]).long(),
            torch.tensor(columns.length),
            torch.tensor(columns.continues).bool(),
        )
