"""Handing a stream's batches to one process, from any position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from stapes.errors import StapesError
from stapes.task import Batch, Rows, Stream
from stapes.training.world import World


@dataclass(frozen=True)
class Share:
    """One process's part of a batch."""

    batch: Batch
    # With fewer examples than processes, the idle ones repeat an example at no weight, so that
    # every process still takes part in every backward pass.
    counted: bool = True


class Feed:
    """Its position is two counters, so resuming loads nothing that it skips."""

    def __init__(
        self, stream: Stream, seed: int, accumulate: int, workers: int, world: World
    ) -> None:
        self.stream, self.seed, self.accumulate = stream, seed, accumulate
        self.workers, self.world = workers, world
        self.seek(1, 0)

    def seek(self, epoch: int, taken: int) -> None:
        self.epoch, self.taken = epoch, taken
        self.plan = self.stream.plan(self.seed, epoch)
        self._loaded: Iterator[Share | StapesError] | None = None

    @property
    def exhausted(self) -> bool:
        return self.taken == len(self.plan)

    @property
    def epochs_done(self) -> float:
        return self.epoch - 1 + self.taken / len(self.plan)

    def take(self) -> list[Share]:
        """The batches of the next step. The last step of an epoch may get fewer."""
        if self.exhausted:
            self.seek(self.epoch + 1, 0)
        if self._loaded is None:
            self._loaded = self._load(self.plan[self.taken :])
        shares = []
        for _ in range(min(self.accumulate, len(self.plan) - self.taken)):
            share = next(self._loaded)
            if isinstance(share, StapesError):
                raise share
            shares.append(share)
        self.taken += len(shares)
        return shares

    def _load(self, batches: Sequence[Rows]) -> Iterator[Any]:
        shares = _Shares(self.stream, batches, self.world.rank, self.world.size)
        # A generator of its own, or starting the loader would draw from the one dropout uses.
        return iter(
            DataLoader(
                shares,
                None,
                num_workers=self.workers,
                collate_fn=_same,
                generator=torch.Generator(),
            )
        )


@dataclass
class _Shares(Dataset[Share | StapesError]):
    stream: Stream
    batches: Sequence[Rows]
    rank: int
    processes: int

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Share | StapesError:
        rows = self.batches[index]
        own = rows[self.rank :: self.processes]
        try:
            return Share(self.stream.load(own if len(own) else rows[:1]), counted=len(own) > 0)
        except StapesError as error:  # raised in a worker, it would arrive inside a traceback
            return error


def _same(share: Any) -> Any:
    return share
