"""Read a corpus, check it, and write train, dev, test and rejected manifests, and a report."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_jobs, add_paths, add_recipe, add_source
from stapes.cli.settings import recipe_for
from stapes.stages.prepare import prepare


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    add_paths(parser, out=("DIR", "the folder for the manifests"))
    add_recipe(parser)
    add_jobs(parser)


def run(options: Namespace) -> None:
    prepare(options.source, options.out, recipe_for("prepare", options), jobs=options.jobs)
