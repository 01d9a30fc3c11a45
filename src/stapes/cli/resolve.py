"""Decide the `auto` settings that depend on the corpus, such as the vocabulary's size."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.resolve import resolve


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("FILE", "the JSON file for the values and their reasons"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    resolve(options.data, options.out, recipe_for("resolve", options))
