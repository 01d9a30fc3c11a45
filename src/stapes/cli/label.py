"""Pseudo-labelling: a teacher model transcribes recordings, and what passes the filters becomes a
manifest to train on. It is marked as model-labelled, and never enters a dev or test set."""

from argparse import ArgumentParser, Namespace

from stapes.cli.recordings import add_curation, arguments_for
from stapes.stages.label import label


def add_arguments(parser: ArgumentParser) -> None:
    add_curation(parser, "a folder of recordings", "for segments.jsonl and its account")
    parser.add_argument(
        "--untranscribed",
        action="store_true",
        help="only label the recordings that have no transcript, which `stapes segment` leaves",
    )


def run(options: Namespace) -> None:
    label(**arguments_for("label", options), only_untranscribed=options.untranscribed)
