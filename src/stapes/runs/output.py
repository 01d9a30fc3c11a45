"""The `train` stage's output: a copy of a finished run's results that can be shared.

It names no folder of this machine and no date, and its bytes depend only on the run and the
request, so DVC can track it. Its files are copies and never links: damage to the output leaves the
run whole, and the same command then writes the output again.
"""

import os
import shutil
from pathlib import Path

from pydantic import JsonValue

from stapes.config.assignments import to_yaml
from stapes.io.files import replacing_folder, write_json, write_text
from stapes.io.layout import RECIPE
from stapes.io.text_files import read_text
from stapes.io.yaml import parse_yaml
from stapes.recipe.bundling import portable_tree
from stapes.recipe.origin import Origin
from stapes.runs.record import Record, Request
from stapes.text.pieces import without_paths
from stapes.text.vocabulary import PIECE_MODEL
from stapes.training import run_folder
from stapes.training.run_folder import Training


def write_output(training: Training, record: Record, request: Request, out: Path) -> None:
    """Replace the folder `out` with the results of a finished run that answers this request."""
    with replacing_folder(out, owns=run_folder.OUTPUT_FILES) as scratch:
        copy_results(training.folder, scratch)
        remove_paths_from_recipe(scratch / "inputs")
        for file in (scratch / "inputs").rglob(PIECE_MODEL):
            file.write_bytes(without_paths(file.read_bytes()))
        _shared_record(record, request).save(scratch)
        # Removing paths may have changed these files, for a run of Stapes 0.1.
        inputs = run_folder.checksums_matching(scratch, run_folder.INPUT_FILES)
        checksums = training.weights_checksums | inputs
        write_json(scratch / run_folder.RECORD, training.record | {"checksums": checksums})


def copy_results(source: Path, target: Path) -> None:
    """Copy a finished run's results into an empty folder, as ordinary files that can be written."""
    for pattern in run_folder.RESULT_FILES:
        for path in source.glob(pattern):
            _copy(path, target / path.name)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir()
        for child in source.glob("[!.]*"):
            _copy(child, target / child.name)
    else:
        shutil.copyfile(source, target)


def remove_paths_from_recipe(folder: Path) -> None:
    """Rewrite the paths in the folder's stored recipe, as `portable` does."""
    stored = parse_yaml(read_text(folder / RECIPE))
    if isinstance(stored, dict) and (rewritten := portable_tree(stored)) != stored:
        write_text(folder / RECIPE, to_yaml(rewritten))


def _shared_record(record: Record, request: Request) -> Record:
    """As much of a run's record as another machine needs to match it with this request.

    That is how the run began, and the code that finished it. A part of the request is added only
    if the run's first would not do, so that other uses of the run leave no trace.
    """
    first = Record(origins={part: [origin] for part, origin in record.first.items()})
    for part, asked in request.parts.items():
        began = record.first[part]
        is_alike = (asked.made, asked.revisions) == (began.made, began.revisions)
        if not is_alike or request.part_differences(part, began):
            request.note_in(first, {part: asked})
    return Record(
        origins={part: [*map(_without_folders, known)] for part, known in first.origins.items()},
        resolved=record.resolved,
        code=dict([*record.code.items()][:1]),
        plugins=record.plugins,
    )


def _without_folders(origin: Origin) -> Origin:
    """Keep only the last name of each absolute path, if the origin can match by content instead."""

    def shortened(value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {key: shortened(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [*map(shortened, value)]
        is_absolute = isinstance(value, str) and os.path.isabs(value)
        return f".../{Path(str(value)).name}" if is_absolute else value

    if not origin.made:
        return origin
    return origin.adding(settings=shortened(origin.settings), in_run=shortened(origin.in_run))
