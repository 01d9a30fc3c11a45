"""Run folders: where live checkpoints stay, out of reach of Snakemake and DVC.

Both engines delete a stage's outputs before they run it. So a run lives in a folder of its own,
named by a key over its settings and the content of its inputs, and only a finished run is linked
into the stage's output. No run folder is ever deleted.
"""

import csv
import io
import itertools
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from stapes.bundle_files import WEIGHTS
from stapes.errors import StapesError
from stapes.files import link_all, read_json, replacing, replacing_folder, write_json, write_text
from stapes.training.history import Epoch

log = logging.getLogger(__name__)

VERSION = 1
RECORD = "training.json"  # written last: a run that has it is finished
CHECKPOINT, JOURNAL = "checkpoint.safetensors", "changes.jsonl"
LOGS = LOG, MLLOG = "log.jsonl", "mllog.txt"
RESULT_FILES = (RECORD, "curves.csv", *LOGS, JOURNAL, "epoch-*.safetensors", "inputs")


@dataclass(frozen=True)
class Training:
    """A finished run, in its own folder or in the output of the `train` stage."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> "Training":
        if not (folder / RECORD).is_file():
            raise StapesError(f"{folder}: has no {RECORD}. Name the output of `stapes train`.")
        return cls(folder, read_json(folder / RECORD, VERSION))

    @property
    def history(self) -> list[Epoch]:
        return [Epoch(**epoch) for epoch in self.record["epochs"]]

    def save(self) -> None:
        rows = [
            {"epoch": epoch.epoch}
            | {f"train_{name}": round(value, 5) for name, value in epoch.train.items()}
            | {f"dev_{name}": round(value, 5) for name, value in epoch.dev.items()}
            for epoch in self.history
        ]
        table = io.StringIO()
        writer = csv.DictWriter(
            table, {key: None for row in rows for key in row}, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.folder / "curves.csv", table.getvalue())
        write_json(self.folder / RECORD, self.record)

    def publish(self, target: Path) -> None:
        with replacing_folder(target, owns=RESULT_FILES) as scratch:
            for pattern in RESULT_FILES:
                for path in self.folder.glob(pattern):
                    link_all(path, scratch / path.name)
            # Not a link: Snakemake watches this file, and changes its time.
            write_json(scratch / RECORD, self.record)


def find_run(runs: Path, key: str, code: str) -> Path:
    """The key's first folder that is unfinished, or was finished by this very code."""
    for attempt in itertools.count(1):
        folder = runs / (key if attempt == 1 else f"{key}-{attempt}")
        if not is_finished(folder) or Training.load(folder).record["code"][-1] == code:
            break
    return folder


def note_code(folder: Path, code: str) -> list[str]:
    """Record that this code works on the run, and return every version that has."""
    path = folder / "code.txt"
    versions = path.read_text().split() if path.exists() else []
    if versions[-1:] != [code]:
        if versions:
            log.warning("The code has changed since this run began; it continues with the new code")
        versions.append(code)
        write_text(path, "\n".join(versions) + "\n")
    return versions


def is_finished(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def run_lock(runs: Path, key: str) -> BaseFileLock:
    """The system releases it when its holder dies, however that happens."""
    runs.mkdir(parents=True, exist_ok=True)
    return FileLock(runs / f".{key}.lock")


def acquire_now(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    return True


def branch(parent: Path, folder: Path) -> None:
    """Begin a run where a finished one ended, which stays as it is."""
    with replacing(folder) as scratch:
        scratch.mkdir()
        for path in parent.iterdir():
            if path.name in LOGS:  # these grow in place
                shutil.copyfile(path, scratch / path.name)
            elif path.suffix == ".safetensors" or path.name in (JOURNAL, "inputs", "tensorboard"):
                link_all(path, scratch / path.name)


def weights_in(path: Path) -> Path:
    """The file of weights that a warm start from `path` reads."""
    if is_finished(path):
        return path / Training.load(path).history[-1].weights_file
    if (path / CHECKPOINT).exists():
        raise StapesError(
            f"train.warm_start.path: the run in {path} is unfinished, so its weights may yet "
            f"change. Name a copy of its {CHECKPOINT}, or of an epoch's file."
        )
    for file in (path, path / WEIGHTS):
        if file.is_file():
            return file
    raise StapesError(
        f"train.warm_start.path: there are no weights at {path}. Name a bundle, a finished run or "
        "a safetensors file."
    )
