"""Selecting parts of a model by name, for freezing, learning rates, clipping and warm starts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn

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


def module_table(model: nn.Module, trained: Collection[nn.Parameter]) -> str:
    """A line for each module and tensor, with the name that `train.freeze` and others take."""
    rows = [("name", "class or shape", "values", "trained")]

    def add(name: str, kind: str, tensors: Sequence[Tensor]) -> None:
        learnt = sum(tensor.numel() for tensor in tensors if tensor in trained)
        rows.append((name, kind, f"{sum(tensor.numel() for tensor in tensors):,}", f"{learnt:,}"))

    stored = model.state_dict().keys()
    for name, module in model.named_modules(remove_duplicate=False):
        add(name or "*", type(module).__name__, list(module.parameters()))
        own = (*module.named_parameters(name, False), *module.named_buffers(name, False))
        for tensor_name, tensor in own:
            if tensor_name in stored:
                add(tensor_name, str(list(tensor.shape)), [tensor])
    names, kinds, *_ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "".join(f"{a:<{names}}  {b:<{kinds}}  {c:>13}  {d:>13}\n" for a, b, c, d in rows)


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
