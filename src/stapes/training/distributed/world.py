"""The ranks of a distributed run, and communication between them."""

import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
from torch import distributed
from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

from stapes.errors import StapesError
from stapes.training.cuda import require_working_driver
from stapes.training.distributed.network import choose_interface
from stapes.training.interrupts import PEER_ENDED

T = TypeVar("T")

MOST_NUMBERS = 31  # that `gather_numbers` sends


class LoneError(StapesError):
    """An error that one rank raises without telling the others. torchrun then ends them."""


@dataclass(frozen=True)
class World:
    """This process's place among the ranks. `World()` is a single process on the CPU.

    The `gather*` and `run_on_*` methods are collective: all ranks must call them together.

    Attributes:
        rank: This process's global rank, from 0.
        size: The world size: the number of processes on all nodes.
        device: The device that this process trains on.
        host_group: A gloo group for Python objects, so that sending them never waits for a GPU.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)
    host_group: distributed.ProcessGroup | None = None

    @property
    def is_rank0(self) -> bool:
        """Whether this is rank 0, which writes the logs and the checkpoints."""
        return self.rank == 0

    def describe(self) -> str:
        """The hardware in words, such as `2 × CPU (4 threads)`."""
        if self.device.type == "cuda":
            return f"{self.size} × {torch.cuda.get_device_name(self.device)}"
        threads = torch.get_num_threads()
        noun = "threads" if threads > 1 else "thread"
        return f"{self.size} × CPU ({threads} {noun})"

    def gather(self, value: T) -> list[T]:
        """All-gather a picklable value: return every rank's, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.host_group)
        return values

    def gather_on_rank0(self, value: T) -> list[T]:
        """Like `gather`, for a large value. The other ranks get an empty list."""
        values = [value] * self.size if self.is_rank0 else None
        if self.size > 1:
            distributed.gather_object(value, values, 0, self.host_group)
        return values or []

    def gather_numbers(self, meaning: object, numbers: Sequence[float]) -> list[list[float]] | None:
        """All-gather a few numbers in one small tensor, which is much quicker than `gather`.

        Args:
            meaning: What they stand for, such as their names, which is compared by its `repr`. None
                if this rank has something to tell that numbers cannot.
            numbers: This rank's.

        Returns:
            Each rank's numbers, if they all have the same meaning. Otherwise every rank gets None,
            and should call `gather`.
        """
        if self.size == 1:
            return None if meaning is None else [list(numbers)]
        own = torch.full([1 + MOST_NUMBERS], math.nan, dtype=torch.float64)  # NaN equals nothing
        if meaning is not None and len(numbers) <= MOST_NUMBERS:
            mark = zlib.crc32(repr(meaning).encode())
            own[: 1 + len(numbers)] = own.new_tensor([mark, *numbers])
        rows = own.new_empty(self.size, len(own))
        distributed.all_gather(list(rows), own, self.host_group)
        return rows[:, 1 : 1 + len(numbers)].tolist() if (rows[:, 0] == own[0]).all() else None

    def run_on_all_ranks(self, work: Callable[[], T], usual: T | None = None) -> list[T]:
        """Call `work` on every rank, and return all their results in order of rank.

        Args:
            work: Its result must be picklable.
            usual: A result that all ranks expect. If they all get it, only a flag is exchanged.

        Raises:
            StapesError: On every rank, if `work` raised it or an `OSError` on any. So no rank is
                left waiting for one that has failed.
        """
        result: T | StapesError
        try:
            result = work()
        except (StapesError, OSError) as error:
            result = StapesError.of(error)
        if usual is not None and self.gather_numbers("usual" if result == usual else None, []):
            return [usual] * self.size
        results = self.gather(result)
        for rank_result in results:
            if isinstance(rank_result, StapesError):
                raise rank_result
        return cast(list[T], results)

    def run_on_rank0(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0 only. Every rank waits, and gets its result or its error."""
        return cast(T, self.run_on_all_ranks(lambda: work() if self.is_rank0 else None)[0])


@contextmanager
def join_world(timeout: timedelta | None = None) -> Iterator[World]:
    """Join the process group that torchrun set up, with NCCL on GPUs and gloo on CPUs.

    Args:
        timeout: How long a rank waits for the others in an exchange. By default, torch's.

    Raises:
        StapesError: If there are GPUs that torch cannot use, or if the connection to another rank
            is lost inside the block.
    """
    require_working_driver()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if size == 1:
        yield World(device=device)
        return
    store, *_ = next(rendezvous("env://"))
    choose_interface(store, rank, size)
    backend, store = "nccl" if device.type == "cuda" else "gloo", PrefixStore("groups", store)
    distributed.init_process_group(backend, None, timeout, size, rank, store)
    try:
        host_group = distributed.new_group(timeout=timeout, backend="gloo")
        assert isinstance(host_group, distributed.ProcessGroup)  # every rank is a member
        yield World(rank, size, device, host_group)
    except LoneError:  # the others are amid an exchange, which destroying the group would wait for
        raise
    except StapesError:
        distributed.destroy_process_group()
        raise
    except RuntimeError as error:
        if not re.search("by (remote )?peer|Broken pipe|remote process exited", str(error)):
            raise
        raise StapesError(PEER_ENDED) from None
    distributed.destroy_process_group()


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 in hardware, without emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
