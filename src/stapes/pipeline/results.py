"""An experiment's results folder, which both engines write: guarding it, and filling it."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import BaseFileLock, FileLock

from stapes.corpus.catalog import Source, find_source
from stapes.corpus.config import PrepareSettings
from stapes.corpus.manifest import copy_manifests
from stapes.errors import StapesError
from stapes.io.bundle_index import carry_users_card
from stapes.io.files import read_json, replacing, write_text
from stapes.io.layout import AUDIT, AUDIT_PAGE, REFERENCES, RESULTS_LOCK
from stapes.io.machine import usable_cores
from stapes.io.records import StageRecord, digests_of, files_in, record_file
from stapes.pipeline.graph import STAGES
from stapes.scoring.metrics import summarise
from stapes.stages.outputs import decode_outputs, users_files
from stapes.training.run_folder import acquire_now

OWN_STAGES = [name for name, stage in STAGES.items() if not stage.shared]


def lock_results(results: Path) -> BaseFileLock:
    """Lock a results folder and return the lock. Raises StapesError if it is held."""
    lock = FileLock(results / RESULTS_LOCK)
    if not acquire_now(lock):
        raise StapesError(
            f"{results}: another run is writing here. Wait for it, or set another name."
        )
    return lock


def keep_from_git(*folders: Path) -> None:
    """Have git ignore these folders, wherever `out` puts them."""
    for folder in folders:
        if not (file := folder / ".gitignore").exists():
            write_text(file, "*\n")


def refuse_other_corpus(results: Path, source: Source, settings: PrepareSettings) -> None:
    """Raise StapesError if the folder has the results of another corpus with the same name.

    A corpus that was moved, or copied unchanged, keeps its results.
    """
    records = filter(None, (StageRecord.find(results, stage) for stage in OWN_STAGES))
    corpora = (find_source(record.corpus, must_exist=False) for record in records)
    # A stage that DVC froze may have been made from a corpus of another name.
    first = next((corpus for corpus in corpora if corpus.name == source.name), None)
    if not first or first.location == source.location or (first.path and not first.path.exists()):
        return
    if not (first.path and source.path and _is_same_corpus(first, source, settings)):
        raise StapesError(
            f"{results}: has the results of {first.location}, and {source.location} is another "
            "corpus of that name. Set another name or out, or delete that folder."
        )


def _is_same_corpus(first: Source, second: Source, settings: PrepareSettings) -> bool:
    def content(source: Source) -> str:
        return source.content_digest(source.reading(settings), settings, usable_cores())

    try:
        return first.place.samefile(second.place) or content(first) == content(second)
    except (StapesError, OSError):
        return False


def keep_references(data: Path, results: Path) -> None:
    """Copy the dev and test manifests to the results, since `data` changes with the corpus."""
    copy_manifests(data, results / REFERENCES, splits=("dev", "test"))


def digests_of_extras(results: Path, stage: str) -> dict[str, str]:
    """The digests of the files that go with a stage's outputs, by their paths in `results`."""
    folders = filter(Path.is_dir, (results / name for name in STAGES[stage].extras))
    return digests_of((file for folder in folders for file in files_in(folder)), results)


def copy_outputs(record: StageRecord, source: Path, results: Path) -> None:
    """Replace a stage's outputs in `results` with real copies of those in `source`.

    The caller saves the record afterwards, so an interrupted copy leaves none.
    """
    record_file(results, record.stage).unlink(missing_ok=True)
    if record.stage == "decode":  # the user may keep files of their own among these
        for file in decode_outputs(results):
            file.unlink()
    output = STAGES[record.stage].outputs[0]
    if (source / output).is_dir():
        if others := users_files(results / output, record.stage):
            raise StapesError(
                f"{others[0]}: was not written by {record.stage}, and would be lost. Move it out "
                f"of {results / output}."
            )
        with replacing(Path(os.path.realpath(results / output))) as scratch:
            _copy_files(record.outputs, source, scratch, within=output)
            carry_users_card(results / output, scratch)
    else:
        for name in record.outputs:
            with replacing(results / name) as scratch:
                shutil.copyfile(source / name, scratch)


def _copy_files(names: Iterable[str], source: Path, target: Path, within: str) -> None:
    for name in names:
        copy = target / Path(name).relative_to(within)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy)


def summary(results: Path) -> str:
    """The text to print when an experiment is finished: its scores, and its paths."""
    scores = read_json(results / "metrics.json", needs={"dev": dict, "test": dict})
    others = {name[5:]: score for name, score in scores.items() if name.startswith("test-")}
    report = StageRecord.find(results, "report")
    is_audited = report and "audit" in report.lineage.inputs  # an earlier audit's page may remain
    return "\n".join(
        [
            *(f"{split + ':':8}{summarise(scores[split])}" for split in ("dev", "test")),
            *(f"{'':8}with {name}, {summarise(score)}" for name, score in others.items()),
            *([f"audit:  {results / AUDIT / AUDIT_PAGE}"] if is_audited else []),
            f"model:  {results / 'model'}",
            f"export: {results / 'export'}",
            f"report: {results / 'report.html'}",
        ]
    )
