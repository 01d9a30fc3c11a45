"""What this process may use."""

import os


def usable_cores() -> int:
    """The cores granted by Snakemake or the user (OMP_NUM_THREADS), else by the scheduler."""
    granted = os.environ.get("OMP_NUM_THREADS", "")
    if granted.isdigit() and int(granted) > 0:
        return int(granted)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
