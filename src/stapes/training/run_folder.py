"""Run folders, which keep a run's checkpoints out of reach of Snakemake and DVC.

Both engines delete a stage's outputs before they run it. So each run has a folder of its own, with
a record of what was requested, and only a finished run is copied into the `train` stage's output.
No run folder is deleted, except by `stapes clean --all`.
"""

import csv
import io
import json
import logging
import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import BaseFileLock, FileLock, Timeout

from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import link_all, read_json, read_json_lines, replacing, write_json, write_text

if TYPE_CHECKING:  # `stapes runs` starts without pydantic
    from stapes.training.history import ValidationPoint

log = logging.getLogger(__name__)

VERSION = 1
RECORD = "training.json"  # written last: a run that has it is finished
CHECKPOINT, JOURNAL = "checkpoint.safetensors", "changes.jsonl"
LOGS = LOG, MLLOG = "log.jsonl", "mllog.txt"
FACTS = "facts.json"  # the part of RECORD that is known from the start
MODULES, CONTROL_FILE, CODE = "modules.txt", "control.yaml", "code.txt"
PAUSE = "pause"  # an empty file, by which `stapes pause` reaches a job on any node
TENSORBOARD = "tensorboard"
REQUEST, BEGAN_WITH = "run.json", "began_with"
EPOCH_FILES, BEST_FILES = "epoch-*.safetensors", "best-train-*.safetensors"
INPUT_FILES = "inputs/**/[!.]*"  # the recipe, the tokenizer and the CMVN that the weights go with
RESULT_FILES = (RECORD, REQUEST, "curves.csv", *LOGS, JOURNAL, EPOCH_FILES, "inputs")
OUTPUT_FILES = (*RESULT_FILES, BEGAN_WITH)  # what the stage's output has had, in any release


@dataclass(frozen=True)
class Training:
    """A finished training run.

    Attributes:
        folder: Its run folder, or the output of the `train` stage.
        record: The contents of its `training.json`.
    """

    folder: Path
    record: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> "Training":
        """Read a finished run. Raises `StapesError` if its record is missing or damaged."""
        if not (folder / RECORD).is_file():
            raise StapesError(f"{folder}: has no {RECORD}. Name the output of `stapes train`.")
        from stapes.training.history import ValidationPoint

        needs = {"key": str, "code": list[str], "inputs": dict[str, str]}
        needs |= {"epochs": list[ValidationPoint]}
        needs |= {"findings": dict, "environment": dict, "checksums?": dict[str, str]}
        remedy = "Delete it, and run the same command to have it written again."
        return cls(folder, read_json(folder / RECORD, VERSION, needs, remedy))

    @property
    def history(self) -> "list[ValidationPoint]":
        """The results of each validation."""
        from stapes.training.history import ValidationPoint

        return [ValidationPoint(**point) for point in self.record["epochs"]]

    @property
    def checksums(self) -> dict[str, str]:
        """The digests of the weights and of the files in `inputs/`, by relative path.

        It is empty for a run that was finished before checksums were kept.
        """
        return dict(self.record.get("checksums", {}))

    @property
    def weights_checksums(self) -> dict[str, str]:
        """The checksums of the kept epochs' weights alone."""
        return {name: value for name, value in self.checksums.items() if fnmatch(name, EPOCH_FILES)}

    def weights_of(self, point: "ValidationPoint") -> Path:
        """The file with a validation's weights, after checking it and the run's `inputs/`.

        Raises:
            StapesError: If the run did not keep them, or if a file is missing or damaged.
        """
        file = self.folder / point.weights_file
        if file.name not in self.checksums and not file.exists():
            raise StapesError(
                f"{file}: was not kept. Lower average.count, or raise train.attempt to train again "
                "and keep enough."
            )
        other_epochs = self.weights_checksums.keys() - {file.name}
        for name in self.checksums:
            if name not in other_epochs and not self._is_intact(self.folder, name):
                raise StapesError(
                    f"{self.folder / name}: is missing or damaged. Run the train stage again to "
                    "have it restored."
                )
        return file

    def damaged_files(self, spare: Path | None = None) -> list[str]:
        """The relative paths of the files that are missing or fail their checksums.

        Any of which the folder `spare` has an intact copy are left out. See `restore_files`.
        """
        folders = [self.folder, spare] if spare else [self.folder]
        return [
            name
            for name in self.checksums
            if not any(self._is_intact(folder, name) for folder in folders)
        ]

    def restore_files(self, spare: Path) -> None:
        """Replace each damaged file with its copy in the folder `spare`.

        Raises:
            StapesError: If that copy is missing or damaged too.
        """
        for name in self.damaged_files():
            if not self._is_intact(spare, name):
                raise StapesError(
                    f"{self.folder / name}: is missing or damaged. Run the same command to train "
                    "again."
                )
            log.warning("%s is missing or damaged; restoring it from %s", self.folder / name, spare)
            with replacing(self.folder / name) as scratch:
                shutil.copyfile(spare / name, scratch)

    def _is_intact(self, folder: Path, name: str) -> bool:
        return (folder / name).is_file() and file_digest(folder / name) == self.checksums[name]

    @property
    def steering(self) -> list[dict[str, object]]:
        """The changes made through `control.yaml`: each has a `step`, and the `values` after it."""
        journal = self.folder / JOURNAL
        return read_json_lines(journal, {"step": int, "values": dict}) if journal.exists() else []

    def steering_in_words(self) -> str:
        """The changes made through `control.yaml` as one line of text; empty if there were none."""
        changes = []
        for entry in self.steering:
            values = json.dumps(entry["values"]).strip("{}").replace('"', "")
            changes.append(f"after step {entry['step']}, {values or 'as in the recipe'}")
        if changes and "finish: true" in changes[-1]:
            changes.append(f"so it ended with epoch {self.history[-1].epoch}")
        return "; ".join(changes)

    def save(self) -> None:
        """Write `curves.csv` and then `training.json`, which marks the run as finished.

        The checksums of the weights and the `inputs/` that are in the folder now are added to it.
        """
        rows = [
            {"epoch": point.epochs_done}
            | {f"train_{name}": round(value, 5) for name, value in point.train.items()}
            | {
                f"dev_{name}": round(value, 5)
                for name, value in (point.dev | point.details).items()
            }
            for point in self.history
        ]
        table = io.StringIO()
        writer = csv.DictWriter(
            table, {key: None for row in rows for key in row}, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.folder / "curves.csv", table.getvalue())
        checksums = checksums_matching(self.folder, EPOCH_FILES, INPUT_FILES)
        write_json(self.folder / RECORD, self.record | {"checksums": checksums})


def kept_checkpoint(name: str) -> str:
    """The file of a checkpoint that is kept for good, such as that named `step-5000`."""
    return f"checkpoint-{name}.safetensors"


def checksums_matching(folder: Path, *patterns: str) -> dict[str, str]:
    """The digest of each file that one of these globs matches, by its path within `folder`."""
    files = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files}


def note_code(folder: Path, code: str) -> list[str]:
    """Record the digest of the code now training this run, and return all such digests in order."""
    path = folder / CODE
    versions = path.read_text().split() if path.exists() else []
    if versions[-1:] != [code]:
        if versions:
            log.info("The code has changed since this run began; it continues with the new code")
        versions.append(code)
        write_text(path, "\n".join(versions) + "\n")
    return versions


def is_finished(folder: Path) -> bool:
    """Whether the folder holds a finished run."""
    return (folder / RECORD).is_file()


def run_lock(folder: Path) -> BaseFileLock:
    """The lock that a job holds while it trains in this run folder.

    All attempts at the same request share one lock. The operating system releases it however its
    holder dies.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(lock_file(folder))


def lock_file(folder: Path) -> Path:
    """The file of `run_lock`."""
    return folder.with_name(f".{folder.name.partition('-')[0]}.lock")


def acquire_now(lock: BaseFileLock) -> bool:
    """Take the lock if it is free, without waiting, and return whether that worked."""
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    return True


def branch(parent: Path, folder: Path) -> None:
    """Fill the empty `folder` to continue the finished run `parent`, which stays unchanged."""
    linked = (JOURNAL, "inputs", BEGAN_WITH, TENSORBOARD)
    for path in parent.iterdir():
        if path.name in LOGS:  # logs are appended to in place, so they cannot be shared
            shutil.copyfile(path, folder / path.name)
        elif path.suffix == ".safetensors" or path.name in linked:
            link_all(path, folder / path.name)
