"""Read a corpus, check it, and write train, dev, test and rejected manifests, and a report."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from stapes.corpus.catalog import DOWNLOADS, EMBEDDED
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import REJECTED, SUMMARY, write_split
from stapes.corpus.preparation import prepare
from stapes.errors import StapesError
from stapes.files import write_json, write_text
from stapes.report.data import render_check
from stapes.stages.options import add_jobs, add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)

PAGE = "check.html"


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    add_paths(parser, out=("DIR", "where the manifests go"))
    add_recipe(parser)
    add_jobs(parser)


def add_source(parser: ArgumentParser) -> None:
    names = ", ".join([*EMBEDDED, *DOWNLOADS])
    parser.add_argument(
        "--source", required=True, metavar="PATH", help=f"a folder, a file, or one of: {names}"
    )


def run(options: Namespace) -> None:
    settings, out = recipe_for("prepare", options).prepare, options.out
    if not (out / REJECTED).exists() and any((out / f"{s}.jsonl").exists() for s in SPLITS):
        raise StapesError(f"{out}: has manifests that are not ours. Name another folder.")
    summary = write_corpus(options.source, settings, out, options.jobs)
    write_text(out / PAGE, render_check(options.source, summary, out))
    if summary["faults"]:
        faults = "\n".join(f"{options.source}: {fault}" for fault in summary["faults"])
        raise StapesError(f"{faults}\n{out / PAGE} and {REJECTED} beside it list them.")
    if summary["rejected"]:
        log.warning("%s and %s beside it list all.", out / PAGE, REJECTED)


def write_corpus(source: str, settings: PrepareSettings, out: Path, jobs: int) -> dict[str, Any]:
    """The summary. If it has `faults`, only the lists of what is wrong are written."""
    checked, summary = prepare(source, settings, out, jobs)
    for split, size in summary["splits"].items():
        spoken = f", {size['speakers']} speakers, {size['seconds'] / 60:.1f} min"
        log.info("%s: %d utterances%s", split, size["utterances"], spoken * bool(size["seconds"]))
    Findings(checked.notes).tell()
    if checked.rejected:
        log.warning("Rejected %d of %d utterances:", summary["rejected"], summary["read"])
        for rejection in checked.rejected[:10]:
            log.warning(
                "  %s", ": ".join(filter(None, (rejection.where, rejection.id, rejection.reason)))
            )
    (out / SUMMARY).unlink(missing_ok=True)  # without it, no stage takes older manifests
    if not summary["faults"]:
        for split, utterances in checked.splits.items():
            summary["splits"][split]["digests"] = write_split(out, split, utterances)
        write_json(out / SUMMARY, summary)
    return summary
