"""Training's threads beside other programs. `python -m benchmarks sharing` has the speeds."""

import os
import queue

import psutil
import torch

from helpers import wait_for
from stapes.training import threads


def test_a_sleeping_team_outnumbers_the_cores_only_while_others_want_them(monkeypatch):
    loads, cores, process = queue.Queue(), len(os.sched_getaffinity(0)), psutil.Process()

    def load_of_others(cores, done):
        while (load := loads.get()) is not None:
            yield load
            loads.task_done()

    def report(*more):
        for load in more:
            loads.put(load)
        loads.join()

    monkeypatch.setattr(threads, "_load_of_others", load_of_others)
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores + (cores == 1))
    with threads.sharing_cores():
        try:
            report(-1)
            calm = process.num_threads()
            report(1)
            wait_for(lambda: process.num_threads() == calm + cores + 1, seconds=20)
            report(*[-1] * (threads.CALM_CHECKS - 1), 1, -1)
            assert process.num_threads() == calm + cores + 1
            report(*[-1] * threads.CALM_CHECKS)
            wait_for(lambda: process.num_threads() == calm, seconds=20)
        finally:
            loads.put(None)
