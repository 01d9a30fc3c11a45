"""Read a corpus, check its audio, and write train, dev, test and rejected manifests."""

import logging
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace

from stapes.corpus.catalog import DOWNLOADS, EMBEDDED, find_source
from stapes.corpus.check import check
from stapes.corpus.manifest import SPLITS, write_corpus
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
    listing = options.out / "rejected.jsonl"
    if not listing.exists() and any((options.out / f"{s}.jsonl").exists() for s in SPLITS):
        raise StapesError(f"{options.out}: has manifests that are not ours. Name another folder.")
    rows = find_source(options.source).read()
    splits, rejected = check(rows, options.jobs)
    added = []
    for name, source in settings.also.items():
        # Prefixed, because two corpora may use the same ids and speaker names.
        own = [
            replace(r, id=f"{name}-{r.id}")
            for r in find_source(source).read()
            if r.split == "train"
        ]
        found, lost = check(own, options.jobs)
        splits[name] = found["train"]
        added += [replace(u, speaker=f"{name}-{u.speaker}", corpus=name) for u in found["train"]]
        rejected += [replace(rejection, split=name) for rejection in lost]
        rows += own

    write_json_lines(listing, map(vars, rejected))
    if rejected:
        log.warning(
            "Rejected %d of %d utterances; %s lists all.", len(rejected), len(rows), listing
        )
        for rejection in rejected[:5]:
            log.warning("  %s: %s: %s", rejection.where, rejection.id, rejection.reason)
    # Split by split, so that a broken test set is never replaced with training utterances.
    for split, count in Counter(rejection.split for rejection in rejected).items():
        kept = len(splits[split])
        if not kept or count > settings.max_rejected_share * (count + kept):
            raise StapesError(
                f"{options.source}: {count} {split} utterances were rejected, and {kept} kept. "
                f"Mend what {listing} lists, or raise prepare.max_rejected_share."
            )
    splits = {split: splits[split] for split in SPLITS}

    for split in ("dev", "test"):
        if not splits[split]:
            log.info("The source has no %s set, so one is held out of its training set.", split)
    splits = complete_splits(splits, settings)
    if empty := [split for split, utterances in splits.items() if not utterances]:
        raise StapesError(
            f"{options.source}: nothing is left for the {empty[0]} set. A corpus needs training "
            "utterances, and at least three in all."
        )
    if clash := {u.id for u in added} & {u.id for split in splits.values() for u in split}:
        raise StapesError(
            f"two corpora have the id {min(clash)}. Use another name in prepare.also."
        )
    splits["train"] += added
    write_corpus(options.out, splits, rejected)
    for split, utterances in splits.items():
        speakers = len({utterance.speaker for utterance in utterances})
        minutes = sum(utterance.duration for utterance in utterances) / 60
        log.info(
            "%s: %d utterances, %d speakers, %.1f min", split, len(utterances), speakers, minutes
        )
