"""The rnnt recipe's steps on all cores against one, when idle and beside one busy process."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from unittest import mock

from benchmarks.measuring import Row, time_row
from benchmarks.trained import build
from stapes.io.files import read_json_lines, remove
from stapes.io.machine import cores_of_job
from stapes.training.run_folder import Training


def seconds_for_a_step(cores: int) -> float:
    with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(cores)):
        experiment = build("sharing", "train.max_steps=160 train.log.every_steps=20", ("train",))
    trained = experiment.outputs("train")[0]
    entries = [e for e in read_json_lines(trained / "log.jsonl") if e["kind"] == "train"]
    remove(experiment.runs / Training.load(trained).record["key"])  # so that it is measured anew
    return 1 / statistics.median(entry["steps_per_second"] for entry in entries[1:])


def rows() -> Iterator[Row]:
    for state in ("idle", "beside a busy process"):
        with ExitStack() as stack:
            if state != "idle":
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(busy.kill)
            one, every = seconds_for_a_step(1), seconds_for_a_step(cores_of_job())
        yield time_row(f"A step of `rnnt` on all cores, {state}", "one core", one, every)
