"""Starting a model from another's weights."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.tensor_files import holds_state, load_state, load_weights
from stapes.training.config import WarmStartSettings
from stapes.training.modules import select

log = logging.getLogger(__name__)


def warm_start(
    model: nn.Module, file: Path, settings: WarmStartSettings, other_meaning: Collection[str] = ()
) -> dict[str, str]:
    """Load what the settings ask for, and return what became of each tensor.

    `other_meaning` names tensors that may have the right shape, but belong to other tokens.
    """
    given = load_state(file)["model"] if holds_state(file) else load_weights(file)
    own = model.state_dict()
    wanted = select(own, settings.only or ["*"], "train.warm_start.only")
    wanted -= select(own, settings.skip, "train.warm_start.skip")
    misfits = {
        name: reason
        for name in own
        if name in wanted and (reason := _misfit(name, own, given, other_meaning))
    }
    if misfits and not settings.whatever_fits:
        raise StapesError(
            f"{file}: does not fit the model in {some_of(list(misfits))}: the first is "
            f"{next(iter(misfits.values()))}. Name such modules in train.warm_start.skip, or set "
            "train.warm_start.whatever_fits=true."
        )
    if not (loaded := wanted - misfits.keys()):
        raise StapesError(f"{file}: nothing of it would be loaded. Check train.warm_start.")
    model.load_state_dict({name: given[name] for name in loaded}, strict=False)

    fates = {name: misfits.get(name, "not asked for") for name in own}
    fates |= dict.fromkeys(loaded, "loaded")
    fates |= {name: "not in this model" for name in given if name not in own}
    log.info("Warm start from %s", file)
    for fate in dict.fromkeys(fates.values()):
        log.info("  %s: %s", fate, some_of([name for name in fates if fates[name] == fate]))
    return fates


def _misfit(
    name: str, own: Mapping[str, Tensor], given: Mapping[str, Tensor], other: Collection[str]
) -> str:
    if name not in given:
        return "not in the source"
    if given[name].shape != own[name].shape:
        return f"of shape {tuple(given[name].shape)} there and {tuple(own[name].shape)} here"
    return "made for another vocabulary" if name in other else ""
