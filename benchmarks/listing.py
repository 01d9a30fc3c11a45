"""`stapes runs` on 200 experiments, against the time that it takes just to import torch."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import stapes
from benchmarks.measuring import Row, race, time_row
from stapes.io.files import read_json, write_json
from stapes.training.run_folder import RECORD, Training

RUNS = 200
# As many validations as the default run has, on next to no data.
SETTINGS = "prepare.train_share=0.02 train.max_epochs=36 decode.tune=[] export.formats=[]"


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as out:
        results = stapes.train("rnnt", "embedded", out, settings=SETTINGS).folder
        run = results.parent / "runs" / Training.load(results / "train").record["key"]
        for number in range(1, RUNS):
            key = f"{number:016x}"
            _link_copy(run, run.with_name(key))
            copy = _link_copy(results, results.with_name(f"copy-{number}")) / "train" / RECORD
            write_json(copy, read_json(copy) | {"key": key})
        python = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        seconds = race(
            {
                "torch": partial(python, [sys.executable, "-c", "import torch"]),
                "runs": partial(python, [sys.executable, "-m", "stapes", "runs", out]),
            }
        )
    yield time_row(f"`stapes runs`, {RUNS} runs", "`import torch`", *seconds.values())


def _link_copy(source: Path, target: Path) -> Path:
    return shutil.copytree(
        source, target, copy_function=lambda old, new: Path(new).hardlink_to(old)
    )
