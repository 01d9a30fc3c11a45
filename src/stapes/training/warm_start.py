"""Warm starts: initialising a model from another model's weights, as for fine-tuning."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.io.tensor_files import holds_state, load_state, load_weights
from stapes.training.config import WarmStartSettings
from stapes.training.modules import select
from stapes.training.weights import changed_names, merged

log = logging.getLogger(__name__)

LOADED = "loaded"


def warm_start(
    model: nn.Module,
    file: Path,
    settings: WarmStartSettings,
    other_vocabulary: Collection[str] = (),
) -> dict[str, str]:
    """Load the weights that `train.warm_start` selects into a model.

    Args:
        model: The model to initialise, in place.
        file: A checkpoint, or a safetensors file of weights.
        settings: Which modules to load, and whether to skip tensors that do not fit.
        other_vocabulary: The names of tensors that were trained with another vocabulary, such as
            an embedding or an output layer. They do not fit even if their shape does.

    Returns:
        For each tensor in the model or the file, "loaded" or the reason why it was not.

    Raises:
        StapesError: If nothing would be loaded, or if a selected tensor does not fit and
            `whatever_fits` is off.
    """
    source = load_state(file)["model"] if holds_state(file) else load_weights(file)
    # A run that stores only what trains may have an adapter without the weights that it adapts.
    source = {name: merged(name, source, {}) for name in changed_names(source) if name in source}
    target = model.state_dict()
    selected = select(target, settings.only or ["*"], "train.warm_start.only")
    selected -= select(target, settings.skip, "train.warm_start.skip")
    mismatches = {
        name: reason
        for name in target
        if name in selected and (reason := _mismatch(name, target, source, other_vocabulary))
    }
    if mismatches and not settings.whatever_fits:
        raise StapesError(
            f"{file}: does not fit the model in {some_of(list(mismatches))}: the first is "
            f"{next(iter(mismatches.values()))}. Name such modules in train.warm_start.skip, or "
            "set train.warm_start.whatever_fits=true."
        )
    if not (loaded := selected - mismatches.keys()):
        raise StapesError(f"{file}: nothing of it would be loaded. Check train.warm_start.")
    model.load_state_dict({name: source[name] for name in loaded}, strict=False)

    statuses = {name: mismatches.get(name, "not asked for") for name in target}
    statuses |= dict.fromkeys(loaded, LOADED)
    statuses |= {name: "not in this model" for name in source if name not in target}
    log.info("Warm start from %s", file)
    for status in dict.fromkeys(statuses.values()):
        log.info("  %s: %s", status, some_of([key for key in statuses if statuses[key] == status]))
    return statuses


def _mismatch(
    name: str,
    target: Mapping[str, Tensor],
    source: Mapping[str, Tensor],
    other_vocabulary: Collection[str],
) -> str:
    """Why this tensor cannot be loaded, or "" if it can."""
    if name not in source:
        return "not in the source"
    if source[name].shape != target[name].shape:
        return f"of shape {tuple(source[name].shape)} there and {tuple(target[name].shape)} here"
    return "made for another vocabulary" if name in other_vocabulary else ""
