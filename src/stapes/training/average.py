"""Checkpoint averaging: the mean of several epochs' weights."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor


def average_weights(checkpoints: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Average several state dicts of one model.

    Args:
        checkpoints: The state dicts. They are read one at a time, so a generator saves memory.

    Returns:
        The mean of each floating-point tensor, summed in float64 and returned in its own dtype.
        Integer tensors, such as batch normalisation's counters, come from the last state dict.
    """
    sums: dict[str, Tensor] = {}
    weights: Mapping[str, Tensor] = {}
    count = 0
    for weights in checkpoints:
        count += 1
        for name, tensor in weights.items():
            if tensor.is_floating_point():
                sums.setdefault(name, torch.zeros_like(tensor, dtype=torch.float64)).add_(tensor)
    return {
        name: (sums[name] / count).to(tensor.dtype) if name in sums else tensor
        for name, tensor in weights.items()
    }
