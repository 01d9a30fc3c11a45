"""Average the best or last epochs of a finished run, and write the model as a bundle."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.errors import StapesError
from stapes.stages.options import add_paths, add_recipe, recipe_for
from stapes.training.history import best_epochs, last_epochs
from stapes.training.runs import Training

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "train", out=("DIR", "where the bundle goes"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("average", options).average
    training = Training.load(options.train)

    from stapes.blueprint import Blueprint
    from stapes.bundle import write_bundle
    from stapes.tensor_files import load_weights
    from stapes.training.average import average_weights

    blueprint = Blueprint.load(training.folder / "inputs")
    if settings.choose == "best":
        epochs = best_epochs(training.history, blueprint.recipe.train, settings.count)
    else:
        epochs = last_epochs(training.history, settings.count)
    files = [training.folder / epoch.weights_file for epoch in epochs]
    if missing := [file for file in files if not file.exists()]:
        raise StapesError(
            f"{missing[0]}: was not kept. Lower average.count. To train again and keep enough, "
            f"move the run {training.record['key']} out of the runs folder."
        )
    numbers = [epoch.epoch for epoch in epochs]
    provenance = {key: training.record[key] for key in ("key", "code", "inputs", "environment")}
    provenance |= {"epochs": numbers, "longest_seconds": training.record.get("longest_seconds")}
    weights = average_weights(map(load_weights, files))
    write_bundle(options.out, blueprint, weights, provenance)
    log.info("Averaged epochs %s", ", ".join(map(str, numbers)))
