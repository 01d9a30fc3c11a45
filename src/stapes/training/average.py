"""Checkpoint averaging: the mean of several checkpoints' weights, and WiSE-FT."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from stapes.training.weights import changed_names, merged


def average_weights(checkpoints: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Average the stored weights of a model that has no base model. See `average_into`."""
    weights: dict[str, Tensor] = {}
    average_into(weights, list(checkpoints))
    return weights


def average_into(
    weights: dict[str, Tensor],
    checkpoints: Sequence[Mapping[str, Tensor]],
    interpolate: float = 0,
    new_weights: Collection[str] = (),
) -> None:
    """Replace each of a model's starting weights that was trained with its mean over checkpoints.

    Floating-point tensors are summed in float64. Integer ones, such as batch normalisation's
    counters, come from the last checkpoint. LoRA adapters are merged first, because the mean of
    products is not the product of means.

    Args:
        weights: The starting weights, which must have whatever the checkpoints leave out.
        checkpoints: The stored weights. One tensor is read at a time, so mapped files save memory.
        interpolate: The share of the starting weights in the result.
        new_weights: Tensors that started at random, and so are not interpolated.
    """
    for name in changed_names(checkpoints[-1]):
        last = merged(name, checkpoints[-1], weights)
        if last.is_floating_point():
            total = torch.zeros_like(last, dtype=torch.float64)
            for checkpoint in checkpoints[:-1]:
                total += merged(name, checkpoint, weights)
            mean = total.add_(last).div_(len(checkpoints))
            if interpolate and name not in new_weights:
                mean.lerp_(weights[name].double(), interpolate)
            last = mean.to(last.dtype)
        weights[name] = last
