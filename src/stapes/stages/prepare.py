"""Read a corpus, check it, and write train, dev, test and rejected manifests, and a report."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import REJECTED
from stapes.corpus.preparation import write_corpus
from stapes.errors import StapesError
from stapes.files import write_text
from stapes.pipeline.origin import (
    manifests_digest,
    origin_of,
    set_aside_first_manifests,
    write_origin,
)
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
    recipe, out = recipe_for("prepare", options), options.out
    if not (out / REJECTED).exists() and any((out / f"{s}.jsonl").exists() for s in SPLITS):
        raise StapesError(f"{out}: has manifests that are not ours. Name another folder.")
    set_aside_first_manifests(out)
    summary = write_corpus(options.source, recipe.prepare, out, options.jobs)
    write_text(out / PAGE, render_check(options.source, summary, out))
    if summary["faults"]:
        faults = "\n".join(f"{options.source}: {fault}" for fault in summary["faults"])
        raise StapesError(f"{faults}\n{out / PAGE} and {REJECTED} beside it list them.")
    origin = origin_of(recipe, "prepare", manifests_digest(out))
    write_origin(out, origin.adding(sources={"the corpus": summary["sources"], **origin.sources}))
    if summary["rejected"]:
        log.warning("%s and %s beside it list all.", out / PAGE, REJECTED)
