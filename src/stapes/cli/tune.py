"""Tune an ASR model's search on the dev set, and write a bundle that carries the result."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.recipe.tuned import overridden_by
from stapes.search.config import SearchSettings
from stapes.stages.tune import tune


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "the folder for the new bundle"))
    parser.add_argument(
        "--train", type=Path, metavar="DIR", help="the model's run, to try its other averages too"
    )
    add_recipe(parser, None, "the bundle's own search, with all that --set leaves open tuned")


def run(options: Namespace) -> None:
    recipe, overrides = recipe_for("tune", options), parse_overrides(options.set, "--set")
    if any(override.key[0] == "average" for override in overrides):
        raise StapesError(
            "--set: tune starts from a finished average. Give that to `stapes average`."
        )
    if isinstance(search := recipe.decode, SearchSettings) and not search.tune:
        fixed = overridden_by(overrides)
        if not (tuned := tuple(name for name in search.tunable() if name not in fixed)):
            raise StapesError("--set leaves nothing to tune. Give it to `stapes bundle`.")
        recipe = recipe.with_search(search.model_copy(update={"tune": tuned}))
    tune(options.model, options.data, options.out, recipe, train=options.train)
