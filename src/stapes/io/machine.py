"""How many cores this process may use, and ending it with its parent."""

import ctypes
import os
import signal
import sys


def usable_cores() -> int:
    """The number of cores granted by Snakemake or OMP_NUM_THREADS, or else by the scheduler."""
    granted = os.environ.get("OMP_NUM_THREADS", "")
    if granted.isdigit() and int(granted) > 0:
        return int(granted)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends, even by SIGKILL. Linux only."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
