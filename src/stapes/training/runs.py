"""Run folders: where live checkpoints stay, out of reach of Snakemake and DVC.

Both engines delete a stage's outputs before they run it. So a run lives in a folder of its own,
named by a key over its settings and the content of its inputs, and only a finished run is linked
into the stage's output. No run folder is ever deleted.
"""

import csv
import io
import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stapes.errors import StapesError
from stapes.files import link_all, read_json, replacing_folder, write_json, write_text
from stapes.training.history import Epoch

log = logging.getLogger(__name__)

VERSION = 1
RECORD = "training.json"  # written last: a run that has it is finished
RESULT_FILES = (RECORD, "curves.csv", "log.jsonl", "epoch-*.safetensors", "inputs")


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


@contextmanager
def locked(runs: Path, key: str) -> Iterator[None]:
    """Hold the key's lock. The system releases it when its holder dies, however that happens."""
    runs.mkdir(parents=True, exist_ok=True)
    lock = FileLock(runs / f".{key}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another process is training %s; waiting for it to end", runs / key)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
