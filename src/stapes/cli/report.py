"""Write an experiment's scores, learning curves and errors as one HTML page."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_overwrite, add_paths
from stapes.stages.report import report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder with train/, model/, export/, test.hyp and metrics.json",
    )
    parser.add_argument(
        "--about",
        type=Path,
        metavar="FILE",
        help="the experiment's plan/report.yaml, for the command that reproduces it",
    )
    add_paths(parser, "data", out=("FILE", "the HTML page; its audio clips go beside it"))
    add_overwrite(parser)


def run(options: Namespace) -> None:
    report(
        options.results, options.data, options.out, about=options.about, overwrite=options.overwrite
    )
