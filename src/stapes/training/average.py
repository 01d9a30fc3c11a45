"""Averaging the weights of several epochs."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor


def average_weights(checkpoints: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The mean of each floating-point tensor. Integers, such as counters, come from the last."""
    sums: dict[str, Tensor] = {}
    last: Mapping[str, Tensor] = {}
    count = 0
    for last in checkpoints:
        count += 1
        for name, tensor in last.items():
            if tensor.is_floating_point():
                sums.setdefault(name, torch.zeros_like(tensor, dtype=torch.float64)).add_(tensor)
    return {
        name: (sums[name] / count).to(x.dtype) if name in sums else x for name, x in last.items()
    }
