"""Read a corpus, check it, and write train, dev, test and rejected manifests, and a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_jobs, add_paths, add_recipe, add_source
from stapes.cli.settings import recipe_for
from stapes.stages.prepare import prepare


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    add_paths(parser, out=("DIR", "the folder for the manifests"))
    parser.add_argument(
        "--labelled",
        metavar="FILE",
        help="a manifest from `stapes label`, to train on too, as the corpus `teacher`",
    )
    add_recipe(parser)
    add_jobs(parser)
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="write relative paths for files inside this folder, so that it can be moved or cloned",
    )


def run(options: Namespace) -> None:
    recipe = recipe_for("prepare", options)
    prepare(
        options.source,
        options.out,
        recipe,
        labelled=options.labelled,
        jobs=options.jobs,
        project=options.project,
    )
