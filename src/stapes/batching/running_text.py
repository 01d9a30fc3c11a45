"""Streams of running text, for language models. Token 0 stands between its sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.batching.config import BatchSettings
from stapes.batching.screening import Integers

DEV_WINDOW = 1000  # tokens. Each is validated from an empty state.


@dataclass(frozen=True)
class TextBatch:
    ids: Sequence[str]
    tokens: Tensor  # (rows, length + 1): each predicts the next
    lengths: Tensor  # of the real predictions in each row
    continues: Tensor  # whether each row goes on from that of the batch before

    @property
    def counts(self) -> Mapping[str, float]:
        return {"tokens": int(self.lengths.sum())}

    def to(self, device: torch.device) -> Self:
        return replace(self, tokens=self.tokens.to(device))


@dataclass(frozen=True)
class TextStream:
    """A row of its plan is: first token, number of predictions, whether it continues."""

    name: str
    tokens: NDArray[np.int32]  # taken as a ring, so the last sentence's end starts the first
    batch: BatchSettings
    training: bool

    def plan(self, seed: int, epoch: int) -> list[Integers]:
        """Each token is predicted once. In training, the ring is cut at another place each time."""
        total, window = len(self.tokens), self.batch.window
        if not self.training:
            starts = np.arange(0, total, DEV_WINDOW)
            rows = np.column_stack([starts - 1, np.minimum(DEV_WINDOW, total - starts), 0 * starts])
            together = max(1, self.batch.tokens // DEV_WINDOW)
            return [rows[at : at + together] for at in range(0, len(rows), together)]
        count = max(1, min(self.batch.tokens, total) // window)
        first = np.random.default_rng([seed, epoch]).integers(total)
        edges = first + np.arange(count + 1) * total // count
        starts, sizes = edges[:-1], np.diff(edges)
        return [
            np.column_stack([starts + at, np.clip(sizes - at, 0, window), np.full(count, at > 0)])
            for at in range(0, sizes.max(), window)
        ]

    def measure(self, rows: Integers) -> dict[str, float]:
        return {"tokens": int(rows[:, 1].sum())}

    def load(self, rows: Integers) -> TextBatch:
        starts, lengths, continues = rows.T
        places = (starts[:, None] + np.arange(max(lengths.max(), 1) + 1)) % len(self.tokens)
        return TextBatch(
            [f"{self.name} token {first}" for first in places[:, 0]],
            torch.from_numpy(self.tokens[places]).long(),
            torch.tensor(lengths),
            torch.tensor(continues).bool(),
        )
