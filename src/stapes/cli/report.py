"""Write an experiment's scores, findings, curves and errors as an HTML page, and its card."""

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
    parser.add_argument("--no-card", action="store_true", help="write no model/README.md")
    add_overwrite(parser)


def run(options: Namespace) -> None:
    report(
        options.results,
        options.data,
        options.out,
        about=options.about,
        overwrite=options.overwrite,
        card=not options.no_card,
    )
