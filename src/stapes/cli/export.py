"""Export a bundle as TorchScript, ONNX or torch.export, and verify each on dev utterances."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.export import export


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "the folder for the exports"))
    add_recipe(parser, default=None)


def run(options: Namespace) -> None:
    recipe = recipe_for("export", options)
    # A pipeline always names a recipe, and should go on if its default export is impossible.
    export(options.model, options.data, options.out, recipe, may_skip=bool(options.recipe))
