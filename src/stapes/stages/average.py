"""Average the best or last epochs of a finished run, and write the model as a bundle."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from stapes.assignments import parse_overrides
from stapes.bundle_files import WEIGHTS
from stapes.config import stored_section
from stapes.corpus.config import PrepareSettings
from stapes.digests import digest, file_digest
from stapes.errors import StapesError
from stapes.pipeline.named import check_search, refuse_own_output
from stapes.pipeline.recipe import Recipe, load_recipe
from stapes.pipeline.stored import load_stored
from stapes.stages.options import add_paths, add_recipe, refuse_unseen
from stapes.text.config import TextSettings
from stapes.training.history import best_epochs, last_epochs
from stapes.training.runs import RECORD, Training

log = logging.getLogger(__name__)

FROM_THE_RUN = (
    *("key", "code", "inputs", "environment"),
    *("longest_seconds", "steering", "corpus_features"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "train", out=("DIR", "where the bundle goes"))
    add_recipe(parser, None, "rnnt's averaging, and the family's default search")


def run(options: Namespace) -> None:
    training = Training.load(options.train)
    recipe = _recipe(options, training)
    weights = options.out / WEIGHTS
    if weights.is_file() and file_digest(weights) in training.record["inputs"].values():
        raise StapesError(f"{options.out}: is what this run started from. Name another folder.")
    if recipe.average.choose == "best":
        epochs = best_epochs(training.history, recipe.train, recipe.average.count)
    else:
        epochs = last_epochs(training.history, recipe.average.count)
    files = [training.folder / epoch.weights_file for epoch in epochs]
    if missing := [file for file in files if not file.exists()]:
        raise StapesError(
            f"{missing[0]}: was not kept. Lower average.count. To train again and keep enough, "
            f"move the run {training.record['key']} out of the runs folder."
        )

    from stapes.blueprint import Blueprint
    from stapes.bundle import write_bundle
    from stapes.tensor_files import load_weights
    from stapes.training.average import average_weights

    blueprint = replace(Blueprint.load(training.folder / "inputs"), recipe=recipe)
    for setting, path in check_search(recipe, blueprint.vocabulary).items():
        refuse_own_output(setting, path, [options.out], "Give --out another folder.")
    numbers = [epoch.epoch for epoch in epochs]
    provenance = {key: training.record[key] for key in FROM_THE_RUN if key in training.record}
    request = digest(training.record.get("request", training.record["key"]), dict(recipe.average))
    provenance |= {"request": request, "epochs": numbers}
    write_bundle(options.out, blueprint, average_weights(map(load_weights, files)), provenance)
    log.info("Averaged epochs %s", ", ".join(map(str, numbers)))


def _recipe(options: Namespace, training: Training) -> Recipe:
    """The run's own, with the `average` and `decode` that are asked for now."""
    overrides = parse_overrides(options.set, "--set")
    refuse_unseen("average", overrides)
    trained = load_stored(training.folder / "inputs")
    if options.recipe:
        asked = load_recipe(options.recipe, overrides)
        if asked.family != trained.family:
            raise StapesError(
                f"{training.folder}: is of the family {trained.family}, and the recipe "
                f"{options.recipe} is of {asked.family}. Name the recipe that trained it, or none."
            )
        sections = {"average": asked.average, "decode": asked.decode}
    else:
        searching = [override for override in overrides if override.key[0] == "decode"]
        averaging = [override for override in overrides if override.key[0] == "average"]
        sections = {
            "average": load_recipe("rnnt", averaging).average,
            "decode": load_stored(training.folder / "inputs", searching).decode,
        }
    if "text" in training.record:
        text = stored_section(TextSettings, training.record["text"], training.folder / RECORD)
        sections["prepare"] = PrepareSettings(text=text)
    return trained.model_copy(update=sections)
