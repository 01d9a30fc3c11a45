"""Which files in an output folder a stage wrote, and which are the user's. It imports no torch."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from stapes.errors import StapesError
from stapes.export.earlier import earlier_export
from stapes.io.files import read_json, unowned, write_json
from stapes.io.layout import (
    AUDIT_CLIPS,
    AUDIT_PAGE,
    AUDIT_RANKING,
    audio_folder,
    hypothesis_file,
    nbest_file,
    searches_file,
)
from stapes.recipe.bundling import earlier_bundle
from stapes.scoring import normalisation
from stapes.training.run_folder import RESULT_FILES

SEARCHES_VERSION = 1
GENERATED_AUDIO = "[0-9]" * 5 + "*-*.wav"  # a glob: the utterance's number, and then its id
# For each stage that writes its folder as a whole, the globs of its own files in a given folder.
OWN_FILES: dict[str, Callable[[Path], Iterable[str]]] = {
    "audit": lambda _: (AUDIT_PAGE, AUDIT_RANKING, AUDIT_CLIPS),
    "train": lambda _: RESULT_FILES,
    "average": earlier_bundle,
    "tune": earlier_bundle,
    "bundle": earlier_bundle,
    "export": earlier_export,
}


def users_files(folder: Path, stage: str) -> list[Path]:
    """What would be lost if a stage's output folder were replaced as a whole.

    The stage's own files do not count, even if they are damaged, incomplete or dangling links.

    Args:
        folder: The folder, which need not exist. If it is a file, that file is the user's.
        stage: `audit`, `train`, `average`, `tune`, `bundle` or `export`.
    """
    return [folder] if folder.is_file() else unowned(folder, OWN_FILES[stage](folder))


def is_replaceable(folder: Path, stage: str) -> bool:
    """Whether a stage's output folder may be replaced as a whole: it has no `users_files`."""
    return not users_files(folder, stage)


def decode_outputs(results: Path, splits: Iterable[str] = ("dev", "test")) -> list[Path]:
    """The files that `decode` wrote for these splits in a results folder, in a fixed order.

    They are `SPLIT.hyp` and its own files under `decoded/`, even if they are damaged or dangling
    links. The records of shards are not among them.
    """
    files = {file for split in splits for file in _decode_outputs(results, split)}
    return sorted(filter(os.path.lexists, files))


def record_searches(results: Path, split: str, searches: Iterable[str]) -> None:
    """Note the names in `decode.also`, by which their hypotheses are told from a user's files."""
    record = {"version": SEARCHES_VERSION, "searches": sorted(searches)}
    write_json(results / searches_file(split), record)


def _decode_outputs(results: Path, split: str) -> Iterator[Path]:
    for name in (hypothesis_file(split, ""), nbest_file(split), searches_file(split)):
        yield results / name
    yield normalisation.record_file(results, split)
    recorded = {results / hypothesis_file(split, name) for name in _searches(results, split)}
    for file in results.glob(hypothesis_file(split, "*")):
        if file in recorded or not file.exists():
            yield file
    for search in ("", "*"):
        yield from results.glob(f"{audio_folder(split, search)}/{GENERATED_AUDIO}")


def _searches(results: Path, split: str) -> list[str]:
    """What `record_searches` noted. Without that note, no other search is known to be ours."""
    try:
        record = read_json(results / searches_file(split), needs={"searches": list[str]})
    except StapesError:
        return []
    return list(record["searches"])
