"""A data loader that gives each rank its part of every batch, and can resume at any batch."""

import os
import signal
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, count
from typing import TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from stapes.errors import StapesError
from stapes.io.machine import cores_of_job, die_with_parent, usable_cores
from stapes.task import Batch, Rows, Stream
from stapes.training.config import TrainSettings
from stapes.training.distributed.launch import LAUNCHER
from stapes.training.distributed.world import World
from stapes.training.interrupts import SIGNALS

T = TypeVar("T")

MOST_WORKERS = 12


@dataclass(frozen=True)
class LocalBatch:
    """One rank's part of a global batch."""

    rows: Rows
    batch: Batch
    # If a batch has fewer examples than there are ranks, the spare ranks repeat its first example
    # with a loss weight of zero, because DDP needs every rank in every backward pass.
    is_dummy: bool = False

    def pin_memory(self) -> "LocalBatch":
        """A copy whose tensors a GPU can fetch by itself. `DataLoader` calls this in a thread."""
        batch = copy(self.batch)
        for name, value in getattr(batch, "__dict__", {}).items():
            if isinstance(value, torch.Tensor):
                vars(batch)[name] = value.pin_memory()
        return replace(self, batch=batch)


@dataclass(frozen=True)
class StepInputs:
    """The batches that one rank takes from one stream for one step.

    Attributes:
        stream: The stream that they came from.
        batches: One batch, or several with gradient accumulation.
        counts: The step's size in each unit, such as tokens, summed over all batches and ranks.
        planned: The global batches that they are this rank's part of.
        is_split: Whether `train.micro_batches` has divided those.
    """

    stream: Stream
    batches: Sequence[LocalBatch]
    counts: Mapping[str, float]
    planned: Sequence[Rows]
    is_split: bool

    def split(self, pieces: int) -> Sequence[LocalBatch]:
        """Reload each batch as up to `pieces` micro-batches, which need less memory."""
        if pieces == 1:
            return self.batches
        return [
            LocalBatch(rows, self.stream.load(rows), local.is_dummy)
            for local in self.batches
            for rows in np.array_split(local.rows, min(pieces, len(local.rows)))
        ]


Loaded = list[LocalBatch] | StapesError  # a rank's micro-batches of one global batch


class ResumableLoader:
    """Loads a stream's batches for one rank, epoch after epoch.

    Its whole state is two counters, so resuming does not load the batches that it skips.

    Attributes:
        epoch: The current epoch, from 1.
        batches_taken: How many of this epoch's batches have been handed out.
        batches: This epoch's global batches, not yet loaded.
        micro_batches: The parts in which each batch is loaded. Call `close` after changing it.
    """

    def __init__(self, stream: Stream, settings: TrainSettings, world: World) -> None:
        self.stream, self.settings, self.world = stream, settings, world
        self.workers, self.micro_batches = workers_for(settings, world), 1
        # The workers run ahead into the next epoch, so each plan is asked for twice.
        self._plan = lru_cache(2)(partial(stream.epoch_batches, settings.seed))
        self._iterator: Iterator[Loaded] | None = None
        self.seek(1, 0)

    def seek(self, epoch: int, batches_taken: int) -> None:
        """Move to the point where this many of that epoch's batches have been taken."""
        self.epoch, self.batches, self.batches_taken = epoch, self._plan(epoch), batches_taken
        self.close()

    def close(self) -> None:
        """Shut down the worker processes. They block the signal that Python sends at exit."""
        getattr(self._iterator, "_shutdown_workers", lambda: None)()
        self._iterator = None

    @property
    def exhausted(self) -> bool:
        """Whether all of this epoch's batches have been taken."""
        return self.batches_taken == len(self.batches)

    @property
    def epochs_done(self) -> float:
        """The progress in epochs: 1.5 is halfway through the second."""
        return self.epoch - 1 + self.batches_taken / len(self.batches)

    def count_steps(self) -> int:
        """The number of optimizer steps in this epoch, given gradient accumulation."""
        steps = position = 0
        while position < len(self.batches):
            steps, position = steps + 1, self._end_of_step(position)
        return steps

    def next_step(self) -> StepInputs:
        """Load the batches of the next step, starting a new epoch if this one is exhausted.

        The last step of an epoch may get fewer batches. All ranks must call this together.
        """
        if self.exhausted:
            self.epoch, self.batches_taken = self.epoch + 1, 0
            self.batches = self._plan(self.epoch)
        if self._iterator is None:
            self._iterator = self._start_loading()
        start, end = self.batches_taken, self._end_of_step(self.batches_taken)
        self.batches_taken = end
        loaded = [next(self._iterator) for _ in range(start, end)]
        return self._step_inputs(self.batches[start:end], loaded)

    def load_alone(self, rows: Rows) -> StepInputs:
        """Load any global batch as a step of its own, without changing the position."""
        return self._step_inputs([rows], [self._dataset[rows]])

    @property
    def _dataset(self) -> "_LocalBatches":
        return _LocalBatches(self.stream, self.world.rank, self.world.size, self.micro_batches)

    def _end_of_step(self, start: int) -> int:
        """The index after the last batch of the step that starts with batch `start`."""
        latest = min(start + self.settings.accumulate, len(self.batches))
        if not (min_tokens := self.settings.accumulate_tokens):
            return latest
        if self.settings.accumulate == 1:
            latest = len(self.batches)
        tokens, end = 0.0, start
        while tokens < min_tokens and end < latest:
            sizes = self.stream.measure(self.batches[end])
            if "tokens" not in sizes:
                raise StapesError("this model's batches have no tokens. Use train.accumulate.")
            tokens, end = tokens + sizes["tokens"], end + 1
        return end

    def _step_inputs(self, planned: Sequence[Rows], loaded: Sequence[Loaded]) -> StepInputs:
        """Sum the counts over all ranks. If loading failed on one rank, all raise its error."""
        batches = [local for each in loaded if isinstance(each, list) for local in each]
        error = next((each for each in loaded if isinstance(each, StapesError)), None)
        own: Counter[str] = Counter()
        for local in batches:
            own.update({unit: n * (not local.is_dummy) for unit, n in local.batch.counts.items()})

        def own_counts() -> Mapping[str, float]:
            if error:
                raise error
            return own

        by_rank: Sequence[Mapping[str, float]]
        if numbers := self.world.gather_numbers(None if error else [*own], [*own.values()]):
            by_rank = [dict(zip(own, row, strict=True)) for row in numbers]
        else:
            by_rank = self.world.run_on_all_ranks(own_counts)
        totals: Counter[str] = Counter()
        for counts in by_rank:
            totals.update(counts)
        return StepInputs(self.stream, batches, dict(totals), planned, self.micro_batches > 1)

    def _start_loading(self) -> Iterator[Loaded]:
        """Load every batch from here on, so that the workers never stop between epochs."""
        later_epochs = map(self._plan, count(self.epoch + 1))
        loader = DataLoader(
            self._dataset,
            sampler=chain(self.batches[self.batches_taken :], chain.from_iterable(later_epochs)),
            batch_size=None,
            pin_memory=self.world.device.type == "cuda" and self.workers > 0,
            num_workers=self.workers,
            collate_fn=_identity,
            worker_init_fn=_init_worker,
            generator=torch.Generator(),  # or it would draw from the global RNG, as dropout does
        )
        # A job scheduler signals every process of a job, but the current step still needs its
        # batches. So block those signals while the workers start: they inherit the mask.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            return iter(loader)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@dataclass
class _LocalBatches(Dataset[Loaded]):
    """A dataset that maps a global batch's rows to this rank's part of it."""

    stream: Stream
    rank: int
    world_size: int
    micro_batches: int

    def __getitem__(self, global_rows: Rows) -> Loaded:
        # Every rank gets the same number of micro-batches, since FSDP exchanges weights in each.
        count = min(self.micro_batches, -(-len(global_rows) // self.world_size))
        try:
            return list(map(self._load_own, np.array_split(global_rows, count)))
        except (StapesError, OSError) as error:
            # Returned, because DataLoader wraps an error raised in a worker in a traceback.
            return StapesError.of(error)

    def _load_own(self, shared_rows: Rows) -> LocalBatch:
        is_dummy = self.rank >= len(shared_rows)
        rows = shared_rows[:1] if is_dummy else shared_rows[self.rank :: self.world_size]
        return LocalBatch(rows, self.stream.load(rows), is_dummy)


def workers_for(settings: TrainSettings, world: World) -> int:
    """The number of each rank's loader workers, with `train.workers=auto` resolved."""
    if settings.workers != "auto":
        return settings.workers
    return 0 if world.device.type == "cpu" else min(max(cores_of_rank() - 1, 1), MOST_WORKERS)


def cores_of_rank() -> int:
    """This worker's share of its node's cores."""
    if LAUNCHER in os.environ:  # it has given each rank its share, in OMP_NUM_THREADS
        return usable_cores()
    # The user's own torchrun sets that to 1, whatever the machine.
    return cores_of_job() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _init_worker(_: int) -> None:
    die_with_parent()


def _identity(item: T) -> T:
    return item
