"""The processes that torchrun started, and how they talk."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import distributed

from stapes.errors import StapesError
from stapes.training.interrupts import PEER_ENDED

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)
    host_group: Any = None  # gloo, so that small talk never waits for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def describe(self) -> str:
        if self.device.type == "cuda":
            return f"{self.size} × {torch.cuda.get_device_name(self.device)}"
        threads = torch.get_num_threads()
        return f"{self.size} × CPU ({threads} thread{'s' * (threads > 1)})"

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.host_group)
        return values

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every process's result. If one meets an error, all raise it, so that none waits."""
        result: T | StapesError
        try:
            result = work()
        except (StapesError, OSError) as error:
            result = StapesError.of(error)
        results = self.gather(result)
        for one in results:
            if isinstance(one, StapesError):
                raise one
        return cast(list[T], results)

    def lead(self, work: Callable[[], T]) -> T:
        """Have the leading process do the work, while the others wait for its result."""
        return cast(T, self.each(lambda: work() if self.leads else None)[0])


@contextmanager
def join_world() -> Iterator[World]:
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
        yield World(rank, size, device, distributed.new_group(backend="gloo"))
    except StapesError:
        distributed.destroy_process_group()
        raise
    except RuntimeError as error:
        if not re.search("by (remote )?peer|Broken pipe|remote process exited", str(error)):
            raise
        raise StapesError(PEER_ENDED) from None
    distributed.destroy_process_group()


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
