"""Settings that name parts of a model."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn

from stapes.errors import StapesError, suggest


def select(names: Collection[str], patterns: Iterable[str], setting: str) -> set[str]:
    """The names in or under the patterns, such as `encoder` or `encoder.blocks.*.attention`."""
    chosen = set()
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            depth = pattern.count(".") + 1
            known = {".".join(name.split(".")[:depth]) for name in names}
            raise StapesError(f"{setting}: the model has no '{pattern}'. {suggest(pattern, known)}")
        chosen |= found
    return chosen


def parameters_in(model: nn.Module, patterns: Iterable[str], setting: str) -> set[nn.Parameter]:
    named = dict(model.named_parameters(remove_duplicate=False))
    return {named[name] for name in select(named, patterns, setting)}


def rate_factors(model: nn.Module, factors: Mapping[str, float]) -> dict[nn.Parameter, float]:
    return {
        parameter: factors[pattern]
        for pattern in sorted(factors, key=lambda pattern: (len(pattern), pattern))
        for parameter in parameters_in(model, [pattern], "train.lr_factors")
    }


def enter_training(model: nn.Module, frozen: Sequence[str]) -> None:
    """Put the model in training mode, but for its frozen modules."""
    model.train()
    for parameter in parameters_in(model, frozen, "train.freeze"):
        parameter.requires_grad_(False)
    for name, module in model.named_modules():
        if any(fnmatchcase(name, pattern) for pattern in frozen):
            # cuDNN has no backward pass through a recurrent layer in evaluation mode.
            for part in module.modules():
                part.training = isinstance(part, nn.RNNBase)
                if isinstance(part, nn.RNNBase):
                    part.dropout = 0.0
