"""This process and its machine."""

import ctypes
import os
import signal
import sys


def usable_cores() -> int:
    """The cores granted by Snakemake or the user (OMP_NUM_THREADS), else by the scheduler."""
    granted = os.environ.get("OMP_NUM_THREADS", "")
    if granted.isdigit() and int(granted) > 0:
        return int(granted)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def die_with_parent() -> None:
    """Even if the parent is killed outright. Linux only."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
