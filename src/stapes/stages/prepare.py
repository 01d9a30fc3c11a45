"""Read a corpus, check it, and write train, dev, test and rejected manifests, and a report."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import REJECTED
from stapes.corpus.preparation import write_corpus
from stapes.errors import StapesError
from stapes.files import write_text
from stapes.report.data import render_check
from stapes.stages.options import add_jobs, add_paths, add_recipe, add_source, recipe_for

log = logging.getLogger(__name__)

PAGE = "check.html"


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    add_paths(parser, out=("DIR", "where the manifests go"))
    add_recipe(parser)
    add_jobs(parser)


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
