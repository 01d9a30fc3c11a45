"""Timing and memory."""

import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from stapes.io.machine import release_free_memory

Row = tuple[str, str, str, str, str]
Work = Callable[[], object]


def take_turns(entrants: Mapping[str, Work], rounds: int) -> dict[str, list[float]]:
    """Seconds for each round. Taking turns, they all feel a drift in the machine's speed."""
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, work in entrants.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return times


def race(entrants: Mapping[str, Work], rounds: int = 5) -> dict[str, float]:
    """Median seconds, after a warm-up."""
    times = take_turns(entrants, 1 + rounds)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def extra_megabytes(work: Work) -> float:
    """How far the process's resident memory rises during the work. Needs Linux and glibc."""

    def status(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def time_row(what: str, peer: str, theirs: float, ours: float) -> Row:
    return what, peer, f"{1e3 * theirs:.0f} ms", f"{1e3 * ours:.0f} ms", f"{theirs / ours:.1f}×"
