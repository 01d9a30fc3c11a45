"""Selecting parts of a model by name, for freezing, learning rates, clipping and warm starts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn

from stapes.errors import StapesError, suggest


def select(names: Collection[str], patterns: Iterable[str], setting: str) -> set[str]:
    """The names that match a pattern, or that lie under a module that matches.

    Args:
        names: Dotted names, as in a state dict.
        patterns: Such as `encoder` or `encoder.blocks.*.attention`.
        setting: The setting that the patterns came from, for the error message.

    Raises:
        StapesError: If a pattern matches nothing.
    """
    selected = set()
    for pattern in patterns:
        matches = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not matches:
            depth = pattern.count(".") + 1
            known = {".".join(name.split(".")[:depth]) for name in names}
            raise StapesError(f"{setting}: the model has no '{pattern}'. {suggest(pattern, known)}")
        selected |= matches
    return selected


def parameters_in(model: nn.Module, patterns: Iterable[str], setting: str) -> set[nn.Parameter]:
    """The model's parameters whose names match the patterns, as `select` matches them."""
    named = dict(model.named_parameters(remove_duplicate=False))
    return {named[name] for name in select(named, patterns, setting)}


def lr_factors_by_parameter(
    model: nn.Module, factors: Mapping[str, float]
) -> dict[nn.Parameter, float]:
    """Resolve `train.lr_factors`. Where several patterns match a parameter, the longest wins."""
    return {
        parameter: factors[pattern]
        for pattern in sorted(factors, key=lambda pattern: (len(pattern), pattern))
        for parameter in parameters_in(model, [pattern], "train.lr_factors")
    }


def enter_training(model: nn.Module, frozen: Sequence[str]) -> None:
    """Put the model in training mode, and freeze the modules that match the `frozen` patterns."""
    model.train()
    for parameter in parameters_in(model, frozen, "train.freeze"):
        parameter.requires_grad_(False)
    for name, module in model.named_modules():
        if any(fnmatchcase(name, pattern) for pattern in frozen):
            # cuDNN cannot backpropagate through an RNN in evaluation mode. So a frozen RNN stays
            # in training mode, with its dropout set to zero.
            for submodule in module.modules():
                submodule.training = isinstance(submodule, nn.RNNBase)
                if isinstance(submodule, nn.RNNBase):
                    submodule.dropout = 0.0
