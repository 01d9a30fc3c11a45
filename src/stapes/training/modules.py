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


def layer_decay_factors(
    stacks: Sequence[Sequence[nn.Module]], decay: float
) -> dict[nn.Parameter, float]:
    """Resolve `train.layer_decay`. Each stack's top layer has 1, and a shared weight its lowest.

    Raises:
        StapesError: If a decay is asked for, and there is no stack of layers.
    """
    if decay == 1:
        return {}
    if all(len(stack) < 2 for stack in stacks):
        raise StapesError(
            "train.layer_decay: this model declares no stack of layers. Use train.lr_factors."
        )
    factors: dict[nn.Parameter, float] = {}
    for stack in stacks:
        for depth, layer in enumerate(reversed(stack)):
            for parameter in layer.parameters():
                factors[parameter] = min(factors.get(parameter, 1), decay**depth)
    return factors
