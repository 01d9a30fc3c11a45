"""Find every problem that a recipe would have with a corpus, without computing any features."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_jobs, add_recipe, add_source
from stapes.config.assignments import parse_overrides
from stapes.recipe import load_recipe
from stapes.stages.check import check


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default="check.html",
        metavar="FILE",
        help="the HTML report (default: check.html)",
    )
    add_recipe(parser)
    add_jobs(parser)


def run(options: Namespace) -> None:
    recipe = load_recipe(options.recipe, parse_overrides(options.set, "--set"))
    check(options.source, options.out, recipe, jobs=options.jobs)
