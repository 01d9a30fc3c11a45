"""Writing a bundle from a blueprint and weights, or from the checkpoints of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from stapes.bundle.blueprint import Blueprint
from stapes.io.digests import digest
from stapes.io.layout import WEIGHTS
from stapes.io.tensor_files import save_weights
from stapes.recipe import Recipe
from stapes.recipe.bundling import writing_bundle
from stapes.training.average import average_into, average_weights
from stapes.training.run_folder import Training

# The keys of the run's `training.json` that the bundle keeps as its provenance.
PROVENANCE_KEYS = (
    *("key", "code", "inputs", "environment"),
    *("longest_seconds", "longest_characters", "steering", "corpus_features", "base"),
)


def write_bundle(
    folder: Path,
    blueprint: Blueprint,
    weights: Mapping[str, Tensor],
    provenance: Mapping[str, object],
) -> None:
    """Write a bundle atomically, replacing an earlier one in that folder."""
    with writing_bundle(folder, blueprint.recipe, provenance) as scratch:
        blueprint.save_in_bundle(scratch)
        save_weights(scratch / WEIGHTS, weights)


def write_mean(
    training: Training,
    checkpoints: Sequence[Mapping[str, Tensor]],
    out: Path,
    recipe: Recipe,
    about: Mapping[str, object],
) -> None:
    """Write the mean of some of a run's weights as a bundle, with `about` in its provenance."""
    blueprint = replace(Blueprint.load(training.folder / "inputs"), recipe=recipe)
    provenance = {key: training.record[key] for key in PROVENANCE_KEYS if key in training.record}
    if blueprint.base:
        builder = blueprint.build_pretrained()
        weights, new_weights = builder.model.state_dict(), builder.new_weights
        del builder  # so that each starting tensor is freed when it is replaced
        if checkpoints:
            average_into(weights, checkpoints, recipe.average.interpolate, new_weights)
    else:
        weights = average_weights(checkpoints)
    write_bundle(out, blueprint, weights, {**provenance, **about})


def write_checkpoint(
    training: Training, weights: Mapping[str, Tensor], step: int, out: Path, recipe: Recipe
) -> None:
    """Write the weights that a run had after one step as a bundle."""
    request = digest(training.record["key"], step, recipe.average.interpolate)
    write_mean(training, [weights], out, recipe, {"request": request, "epochs": [], "step": step})
