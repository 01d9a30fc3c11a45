"""Write an averaged model as a bundle that carries a search, and its LM, vocoder or hotwords."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.bundle import bundle


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", out=("DIR", "the folder for the new bundle; it may be --model"))
    add_recipe(parser, None)


def run(options: Namespace) -> None:
    bundle(options.model, options.out, recipe_for("bundle", options))
