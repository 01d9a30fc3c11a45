"""Finding where the host waits for the GPU. At each such place, the GPU then runs out of work."""

import warnings
from collections.abc import Callable

import torch

from benchmarks.gpu.stand_in import WAIT_MESSAGE


def waits_in(work: Callable[[], object]) -> list[str]:
    """Do the work, and return the file and the line of each synchronisation with the device."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [
        f"{warning.filename.rpartition('stapes/')[2]}:{warning.lineno}"
        for warning in caught
        if WAIT_MESSAGE in str(warning.message)
    ]
