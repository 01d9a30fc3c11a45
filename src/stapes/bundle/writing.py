"""Writing a bundle from a blueprint and weights."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from stapes.bundle.blueprint import Blueprint
from stapes.io.layout import WEIGHTS
from stapes.io.tensor_files import save_weights
from stapes.recipe.bundling import writing_bundle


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
