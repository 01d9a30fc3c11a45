"""Average the checkpoints of a run's best or last epochs, and write the model as a bundle.
--train may also name one checkpoint in a run's folder."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import refuse_ignored
from stapes.config.assignments import parse_overrides
from stapes.recipe import load_recipe
from stapes.stages.average import average, default_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "train", out=("DIR", "the folder for the bundle"))
    add_recipe(parser, None, "rnnt's averaging, and the family's default search")


def run(options: Namespace) -> None:
    overrides = parse_overrides(options.set, "--set")
    refuse_ignored("average", overrides, also=["decode"])  # its bundle can carry a search too
    if options.recipe:
        recipe = load_recipe(options.recipe, overrides)
    else:
        recipe = default_recipe(options.train, overrides)
    average(options.train, options.out, recipe)
