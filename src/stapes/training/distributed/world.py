"""The ranks of a distributed run, and communication between them."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import distributed

from stapes.errors import StapesError
from stapes.training.interrupts import PEER_ENDED

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """This process's place among the ranks. `World()` is a single process on the CPU.

    `gather` and the `run_on_*` methods are collective: all ranks must call them together.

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

    def run_on_all_ranks(self, work: Callable[[], T]) -> list[T]:
        """Call `work` on every rank, and return all their results in order of rank.

        Raises:
            StapesError: On every rank, if `work` raised it or an `OSError` on any. So no rank is
                left waiting for one that has failed.
        """
        result: T | StapesError
        try:
            result = work()
        except (StapesError, OSError) as error:
            result = StapesError.of(error)
        results = self.gather(result)
        for rank_result in results:
            if isinstance(rank_result, StapesError):
                raise rank_result
        return cast(list[T], results)

    def run_on_rank0(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0 only. Every rank waits, and gets its result or its error."""
        return cast(T, self.run_on_all_ranks(lambda: work() if self.is_rank0 else None)[0])


@contextmanager
def join_world() -> Iterator[World]:
    """Join the process group that torchrun set up, with NCCL on GPUs and gloo on CPUs.

    Raises:
        StapesError: If the connection to another rank is lost inside the block.
    """
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if size == 1:
        yield World(device=device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        host_group = distributed.new_group(backend="gloo")
        assert isinstance(host_group, distributed.ProcessGroup)  # every rank is a member
        yield World(rank, size, device, host_group)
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
