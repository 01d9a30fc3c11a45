"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch


class MovingAverage:
    """The EMA of a model's floating-point tensors. A decay of 0 disables it.

    Attributes:
        live: The model's own tensors, detached. Tied weights appear once.
        averages: The moving average of each of them.
    """

    def __init__(self, tensors: Iterable[torch.Tensor], decay: float) -> None:
        self.decay = decay
        unique = {id(tensor): tensor for tensor in tensors}.values() if decay else []
        self.live = [tensor.detach() for tensor in unique if tensor.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self.live]

    def update(self, step: int) -> None:
        """Move the averages towards the current weights, after `step` steps of training."""
        if self.live:
            # The decay is lower in the first steps, so that the initial weights fade quickly.
            torch._foreach_lerp_(self.averages, self.live, 1 - min(self.decay, step / (step + 9)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averages into the model for the duration of the block."""
        originals = [tensor.clone() for tensor in self.live]
        copy_all(self.live, self.averages)
        try:
            yield
        finally:
            copy_all(self.live, originals)


def copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """Copy each source tensor into its target, in place."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
