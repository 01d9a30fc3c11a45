"""The `prepare` stage: from a user's corpus to checked train, dev and test manifests."""

import logging
import os
from pathlib import Path

from pydantic import JsonValue

from stapes.config import with_value
from stapes.corpus.catalog import find_source, project_paths
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import REJECTED, UNREAD, CorpusSummary, read_summary
from stapes.corpus.preparation import write_corpus
from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import write_text
from stapes.io.layout import TEACHER
from stapes.io.machine import usable_cores
from stapes.io.project import ProjectPaths
from stapes.recipe import Recipe
from stapes.recipe.origin import (
    manifests_digest,
    origin_of,
    set_aside_first_manifests,
    write_origin,
)
from stapes.recipe.sections import SECTIONS
from stapes.report.data import render_check
from stapes.stages import StrPath, explaining_os_errors

log = logging.getLogger(__name__)

PAGE = "check.html"
MARKS = (REJECTED, UNREAD, PAGE)  # any of them shows that `prepare` has written to a folder


@explaining_os_errors()
def prepare(
    source: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    labelled: StrPath | None = None,
    jobs: int | None = None,
    project: StrPath | None = None,
) -> CorpusSummary:
    """Read a corpus, check every utterance, and write its train, dev and test manifests.

    Args:
        source: A file or a folder in any supported format, or the name of a known corpus.
        out: The folder for the manifests, `rejected.jsonl` and the report `check.html`.
        recipe: Its `prepare` section is used.
        labelled: A manifest from `label`. It is read as if `prepare.also.teacher` named it.
        jobs: How many threads decode the audio. By default, one per core.
        project: A folder that holds `out`. Files inside it are named by relative paths, so that the
            output is the same wherever the folder is. By default, all paths are absolute.

    Returns:
        The size of each split, and how many rows were read, kept and rejected.

    Raises:
        StapesError: If the corpus cannot be used, or if `out` holds manifests that Stapes did not
            write.
    """
    source, out = os.fspath(source), Path(out)
    recipe.refuse_idle(SECTIONS["prepare"])
    recipe.refuse_unsegmented(source)
    if _has_users_manifests(out):
        raise StapesError(f"{out}: has manifests that are not ours. Name another folder.")
    settings = recipe.prepare
    if labelled and TEACHER in settings.also:
        raise StapesError(f"prepare.also.{TEACHER}: is the name of --labelled. Use another.")
    if labelled:
        settings = with_value(settings, ("also",), settings.also | {TEACHER: os.fspath(labelled)})
    corpora = [find_source(corpus) for corpus in (source, *settings.other_corpora)]
    paths = project_paths(Path(project) if project else None, corpora, out)
    set_aside_first_manifests(out)
    summary = write_corpus(source, settings, out, jobs or usable_cores(), paths)
    write_text(out / PAGE, render_check(source, summary, out))
    if summary["faults"]:
        faults = "\n".join(f"{source}: {fault}" for fault in summary["faults"])
        hints = "".join(corpus.hint_to_pull() for corpus in corpora)
        raise StapesError(f"{faults}\n{out / PAGE} and {REJECTED} beside it list them.{hints}")
    origin = origin_of(recipe, "prepare", manifests_digest(out))
    origin = origin.adding(settings=_with_relative_paths(origin.settings, paths))
    write_origin(out, origin.adding(sources={"the corpus": summary["sources"], **origin.sources}))
    if summary["rejected"] > summary["outside_share"]:
        log.warning("%s and %s beside it list all.", out / PAGE, REJECTED)
    return summary


def _has_users_manifests(out: Path) -> bool:
    """Whether a folder has manifests, with no sign that `prepare` wrote them as they are."""
    manifests = [file for split in SPLITS if (file := out / f"{split}.jsonl").exists()]
    if not manifests or any(os.path.lexists(out / name) for name in MARKS):
        return False
    try:
        splits = read_summary(out)["splits"]
    except StapesError:
        return True
    written = {split.get("digests", {}).get("file") for split in splits.values()}
    return not written.issuperset(map(file_digest, manifests))


def _with_relative_paths(value: JsonValue, paths: ProjectPaths) -> JsonValue:
    if isinstance(value, dict):
        return {key: _with_relative_paths(inner, paths) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_relative_paths(inner, paths) for inner in value]
    return paths.relative(value) if isinstance(value, str) else value
