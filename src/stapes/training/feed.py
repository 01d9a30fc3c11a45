"""Handing a stream's batches to one process, from any position."""

import signal
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from stapes.errors import StapesError
from stapes.machine import die_with_parent, usable_cores
from stapes.task import Batch, Rows, Stream
from stapes.training.config import TrainSettings
from stapes.training.interrupts import SIGNALS
from stapes.training.world import World


@dataclass(frozen=True)
class Share:
    """One process's part of a batch."""

    rows: Rows
    batch: Batch
    # With fewer examples than processes, the idle ones repeat an example at no weight, so that
    # every process still takes part in every backward pass.
    counted: bool = True


@dataclass(frozen=True)
class Inputs:
    """One step's batches from one stream."""

    stream: Stream
    shares: Sequence[Share]
    counts: Mapping[str, float]  # over all of them, in all processes

    def split(self, pieces: int) -> Sequence[Share]:
        if pieces == 1:
            return self.shares
        return [
            Share(rows, self.stream.load(rows), share.counted)
            for share in self.shares
            for rows in np.array_split(share.rows, min(pieces, len(share.rows)))
        ]


class Feed:
    """Its position is two counters, so resuming loads nothing that it skips."""

    def __init__(self, stream: Stream, settings: TrainSettings, world: World) -> None:
        self.stream, self.settings, self.world = stream, settings, world
        automatic = 0 if world.device.type == "cpu" else min(4, usable_cores())
        self.workers = automatic if settings.workers == "auto" else settings.workers
        self.epoch = 0
        self._loaded: Iterator[Share | StapesError] | None = None
        self.seek(1, 0)

    def seek(self, epoch: int, taken: int) -> None:
        if epoch != self.epoch:
            self.plan = self.stream.plan(self.settings.seed, epoch)
        self.epoch, self.taken = epoch, taken
        self.close()

    def close(self) -> None:
        """End the loader's workers. At exit, Python would send a signal that they ignore."""
        getattr(self._loaded, "_shutdown_workers", lambda: None)()
        self._loaded = None

    @property
    def exhausted(self) -> bool:
        return self.taken == len(self.plan)

    @property
    def epochs_done(self) -> float:
        return self.epoch - 1 + self.taken / len(self.plan)

    def count_steps(self) -> int:
        """In this epoch."""
        steps = taken = 0
        while taken < len(self.plan):
            steps, taken = steps + 1, self._end_of_step(taken)
        return steps

    def take(self) -> Inputs:
        """The batches of the next step. The last step of an epoch may get fewer."""
        if self.exhausted:
            self.seek(self.epoch + 1, 0)
        if self._loaded is None:
            self._loaded = self._load(self.plan[self.taken :])
        end = self._end_of_step(self.taken)
        loaded, count, self.taken = self._loaded, end - self.taken, end
        return self._inputs([next(loaded) for _ in range(count)])

    def peek(self, rows: Rows) -> Inputs:
        """Any batch, as a step of its own."""
        return self._inputs([_Shares(self.stream, [rows], self.world.rank, self.world.size)[0]])

    def _end_of_step(self, start: int) -> int:
        if not (wanted := self.settings.accumulate_tokens):
            return min(start + self.settings.accumulate, len(self.plan))
        tokens, end = 0.0, start
        while tokens < wanted and end < len(self.plan):
            sizes = self.stream.measure(self.plan[end])
            if "tokens" not in sizes:
                raise StapesError("this model's batches have no tokens. Use train.accumulate.")
            tokens, end = tokens + sizes["tokens"], end + 1
        return end

    def _inputs(self, loaded: Sequence[Share | StapesError]) -> Inputs:
        shares = [share for share in loaded if isinstance(share, Share)]

        def count() -> list[Mapping[str, float]]:
            for error in loaded:
                if isinstance(error, StapesError):
                    raise error
            return [share.batch.counts for share in shares if share.counted]

        totals: Counter[str] = Counter()
        for counts in chain.from_iterable(self.world.each(count)):
            totals.update(counts)
        return Inputs(self.stream, shares, dict(totals))

    def _load(self, batches: Sequence[Rows]) -> Iterator[Any]:
        loader = DataLoader(
            _Shares(self.stream, batches, self.world.rank, self.world.size),
            batch_size=None,
            num_workers=self.workers,
            collate_fn=_same,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # or starting it would draw from the one dropout uses
        )
        # A scheduler signals every process of a job, and the step under way needs its batches.
        # So the workers are born with those signals blocked.
        former = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            return iter(loader)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, former)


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
        counted = self.rank < len(rows)
        own = rows[self.rank :: self.processes] if counted else rows[:1]
        try:
            return Share(own, self.stream.load(own), counted)
        except (StapesError, OSError) as error:
            return StapesError.of(error)  # raised in a worker, it would come inside a traceback


def _start_worker(_: int) -> None:
    die_with_parent()


def _same(share: Any) -> Any:
    return share
