"""Starting the training processes under torchrun."""

import ctypes
import logging
import os
import signal
import sys
from collections.abc import Sequence

from stapes.errors import StapesError
from stapes.machine import usable_cores
from stapes.training.config import TrainSettings

LAUNCHER = "STAPES_LAUNCHER_PID"
MOST_THREADS = 16  # in one process; beyond that, they mostly wait for each other
TUNING = {
    # glibc would hand each large tensor back to the system, and fault it in again at every step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    # oneDNN generates code for each shape that it meets, and by default remembers too few.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
}


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def launch(arguments: Sequence[str], settings: TrainSettings) -> None:
    """Run `stapes` with these arguments under torchrun, and wait for it."""
    import torch
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    gpus = torch.cuda.device_count()
    processes = max(1, gpus) if settings.processes == "auto" else settings.processes
    if 0 < gpus < processes:
        raise StapesError(
            f"train.processes is {processes}, but only {gpus} GPUs are visible. Lower it, or hide "
            "the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    os.environ["OMP_NUM_THREADS"] = str(min(max(1, usable_cores() // processes), MOST_THREADS))
    os.environ[LAUNCHER] = str(os.getpid())
    for name, value in TUNING.items():
        os.environ.setdefault(name, value)

    # A worker has already said what went wrong; torchrun's own account would bury that.
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    try:
        torchrun.run(torchrun.parse_args([*options, "-m", "--", "stapes", *arguments]))
    except SignalException:
        raise StapesError("training was interrupted. Run the same command to resume.") from None
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode > 0:
            raise SystemExit(failure.exitcode) from None
        raise StapesError(
            f"training process {rank} was killed by {failure.signal_name()}. If memory ran out, "
            "lower batch.seconds; otherwise run the same command to resume."
        ) from None


def die_with_launcher() -> None:
    """An orphaned worker would keep its GPU and the run's lock. Linux only."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    if os.environ.get(LAUNCHER, str(os.getppid())) != str(os.getppid()):
        raise SystemExit(1)  # it died before the request above
