"""Compute the features' mean and variance for CMVN: global, or per speaker."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.cmvn import cmvn


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "features", out=("FILE", "the statistics, as JSON that WeNet can read too"))
    parser.add_argument(
        "--kaldi",
        type=Path,
        metavar="FILE",
        help="also write the training set's statistics in Kaldi's format: one matrix, or an "
        "archive by speaker or by utterance, according to cmvn.scope",
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    cmvn(options.features, options.out, recipe_for("cmvn", options), kaldi=options.kaldi)
