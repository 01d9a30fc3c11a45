"""Pseudo-labelling: a teacher model transcribes recordings, and what passes the filters becomes a
manifest to train on. It is marked as model-labelled, and never enters a dev or test set."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from stapes.cli.recordings import add_recordings
from stapes.stages.label import MIN_CONFIDENCE, label


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser, "recordings of any length")
    parser.add_argument(
        "--min-confidence",
        type=_probability,
        default=MIN_CONFIDENCE,
        metavar="P",
        help=f"leave out what the teacher is less sure of (default: {MIN_CONFIDENCE})",
    )


def run(options: Namespace) -> None:
    label(
        options.model,
        options.source,
        options.out,
        max_seconds=options.max_seconds,
        min_confidence=options.min_confidence,
        settings=options.set,
        shard=options.shard,
        overwrite=options.overwrite,
    )


def _probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError("give a number from 0 to 1")
    return float(text)
