"""Export a bundle as TorchScript, ONNX or torch.export, and verify each on dev utterances."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_model, add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.export import export
from stapes.stages.given_models import data_of, model_at


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the output of `stapes prepare`, for its dev set (default: the experiment's or run's)",
    )
    add_paths(parser, out=("DIR", "the folder for the exports"))
    add_recipe(parser, default=None)


def run(options: Namespace) -> None:
    data = options.data or data_of(options.model)
    options.model = model_at(options.model)
    recipe = recipe_for("export", options)
    # A pipeline always names a recipe, and should go on if its default export is impossible.
    export(options.model, data, options.out, recipe, may_skip=bool(options.recipe))
