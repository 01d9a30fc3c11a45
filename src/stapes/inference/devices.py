"""Spreading decoding over several devices, with a process and a shard of the work for each."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from stapes.errors import StapesError
from stapes.io.machine import die_with_parent, usable_cores
from stapes.io.shards import WHOLE, Shard

T = TypeVar("T")

# A process takes some seconds to start and to load its model, so each GPU gets at least this many.
FEWEST_UTTERANCES = 200


def choose_devices(names: Sequence[str], utterances: int) -> list[torch.device]:
    """The devices with these names, or else as many GPUs as that much work is worth, or the CPU.

    Raises:
        StapesError: If there is no device of such a name.
    """
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count() * torch.cuda.is_available())]
    names = ["cuda:0" if name == "cuda" else name for name in names]
    known = ["cpu", *gpus]
    if unknown := [name for name in names if name not in known]:
        raise StapesError(
            f"--devices: there is no '{unknown[0]}'. Choose from: {', '.join(known)}."
        )
    worthwhile = gpus[: max(utterances // FEWEST_UTTERANCES, 1)]
    return list(map(torch.device, names or worthwhile or ["cpu"]))


def on_each_device(
    work: Callable[[Shard, torch.device], T], devices: Sequence[torch.device], within: Shard = WHOLE
) -> list[T]:
    """Divide a shard among the devices, and return what `work` makes of each part.

    With one device it runs in this process. Otherwise `work` and its results must be picklable.
    """
    if len(devices) == 1:
        return [work(within, devices[0])]
    threads = str(max(usable_cores() // len(devices), 1))
    parts = within.divided(len(devices))
    # Unlike multiprocessing's, these processes do not run the user's script again.
    pool = ProcessPoolExecutor(
        len(devices), initializer=die_with_parent, env={"OMP_NUM_THREADS": threads}
    )
    try:
        started = [pool.submit(_work_on, work, *each) for each in zip(parts, devices, strict=True)]
        return [future.result() for future in started]
    except BrokenProcessPool:
        raise StapesError(
            "a decoding process was killed. If memory ran out, name fewer with --devices."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _work_on(work: Callable[[Shard, torch.device], T], shard: Shard, device: torch.device) -> T:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return work(shard, device)
