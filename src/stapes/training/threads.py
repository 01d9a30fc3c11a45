"""Making torch's threads share the cores with other programs.

Between two operators, OpenMP's threads spin. On idle cores that is fastest by far, since a small
model's operators are short. But once another program wants a core, they spin while they wait for a
thread that is not running, and a step takes many times as long.

Changing the number of threads would change the rounding, and so the weights. Instead this uses a
rule of GNU OpenMP: in a process with more threads than cores, they sleep almost at once. So while
the cores are contended, a second team of threads is kept, which does nothing.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

CHECK_SECONDS = 0.2
TOLERATED_CORES = 0.25  # other programs may use this much of the threads' cores
CALM_CHECKS = 10  # spinning starts again after this many checks in a row without contention


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Inside the block, idle threads spin only while no other program needs their cores."""
    if (threads := torch.get_num_threads()) == 1 or not (openmp := _gnu_openmp()):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(openmp, threads, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _gnu_openmp() -> ctypes.CDLL | None:
    """That library, if torch has loaded it, as its wheels for Linux do."""
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def _watch(openmp: ctypes.CDLL, threads: int, done: threading.Event) -> None:
    cores, calm_checks = os.sched_getaffinity(0), CALM_CHECKS
    with ExitStack() as crowd:
        for load in _load_of_others(cores, done):
            if load > len(cores) - threads + TOLERATED_CORES:
                if calm_checks >= CALM_CHECKS:
                    crowd.enter_context(_idle_team(openmp, len(cores) + 1))
                calm_checks = 0
            elif (calm_checks := calm_checks + 1) == CALM_CHECKS:
                crowd.close()


def _load_of_others(cores: set[int], done: threading.Event) -> Iterator[float]:
    """Until `done`, yield at each check how many of these cores other processes have kept busy."""
    process = psutil.Process()
    psutil.cpu_percent(percpu=True), process.cpu_percent()  # each measures from its previous call
    while not done.wait(CHECK_SECONDS):
        busy = psutil.cpu_percent(percpu=True)
        in_all = sum(percent for core, percent in enumerate(busy) if core in cores)
        yield (in_all - process.cpu_percent()) / 100


@contextmanager
def _idle_team(openmp: ctypes.CDLL, size: int) -> Iterator[None]:
    """Keep a team of OpenMP threads asleep. It lasts as long as the thread that started it."""
    dismissed = threading.Event()

    def lead() -> None:
        openmp.GOMP_parallel(ctypes.CDLL(None).sched_yield, None, size, 0)  # any harmless function
        dismissed.wait()

    leader = threading.Thread(target=lead, daemon=True)
    leader.start()
    try:
        yield
    finally:
        dismissed.set()
        leader.join()
