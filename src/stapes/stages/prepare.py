"""Read a corpus, check its audio, and write train, dev, test and rejected manifests."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.catalog import DOWNLOADS, EMBEDDED, find_source
from stapes.corpus.check import check
from stapes.corpus.manifest import write_corpus
from stapes.corpus.split import complete_splits
from stapes.errors import StapesError
from stapes.files import write_json_lines
from stapes.stages.options import add_jobs, add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    names = ", ".join([*EMBEDDED, *DOWNLOADS])
    parser.add_argument(
        "--source", required=True, metavar="PATH", help=f"a folder, or one of: {names}"
    )
    add_paths(parser, out=("DIR", "where the manifests go"))
    add_recipe(parser)
    add_jobs(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("prepare", options).prepare
    rows = find_source(options.source).read()
    splits, rejected = check(rows, options.jobs)

    listing = options.out / "rejected.jsonl"
    write_json_lines(listing, map(vars, rejected))
    if rejected:
        log.warning(
            "Rejected %d of %d utterances; %s lists all.", len(rejected), len(rows), listing
        )
        for rejection in rejected[:5]:
            log.warning("  %s: %s: %s", rejection.where, rejection.id, rejection.reason)
    if len(rejected) > settings.max_rejected_share * len(rows):
        raise StapesError(
            f"{options.source}: over {settings.max_rejected_share:.0%} of the utterances were "
            f"rejected. Mend what {listing} lists, or raise prepare.max_rejected_share."
        )

    splits = complete_splits(splits, settings)
    if empty := [split for split, utterances in splits.items() if not utterances]:
        raise StapesError(
            f"{options.source}: nothing is left for the {empty[0]} set. A corpus needs training "
            "utterances, and at least three in all."
        )
    write_corpus(options.out, splits, rejected)
    for split, utterances in splits.items():
        speakers = len({utterance.speaker for utterance in utterances})
        minutes = sum(utterance.duration for utterance in utterances) / 60
        log.info(
            "%s: %d utterances, %d speakers, %.1f min", split, len(utterances), speakers, minutes
        )
