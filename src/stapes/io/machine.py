"""What this process asks of its machine: cores, heap, cache folder and other programs."""

import ctypes
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path


def usable_cores() -> int:
    """The number of cores granted by Snakemake or OMP_NUM_THREADS, or else by the scheduler."""
    granted = os.environ.get("OMP_NUM_THREADS", "")
    if granted.isdigit() and int(granted) > 0:
        return int(granted)
    return cores_of_job()


def cores_of_job() -> int:
    """The number of cores on which the scheduler lets this process run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    """The folder for downloads: `$STAPES_CACHE`, or else `stapes` in the user's cache."""
    if chosen := os.environ.get("STAPES_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stapes"


def output_of(*command: str) -> str:
    """The command's standard output, or "" if it cannot be run or takes too long."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends, even by SIGKILL. Linux only."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def release_free_memory() -> None:
    """Give the heap's free pages back to the system, if the allocator is glibc's."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
