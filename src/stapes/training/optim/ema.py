"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from stapes.training.distributed.sharded_tensors import local_part, sharded_like


class MovingAverage:
    """The EMA of a model's floating-point tensors. A decay of 0 disables it.

    Attributes:
        live: The model's own tensors, detached. Tied weights appear once.
        averages: The moving average of each of them.
        places: For each name of such a tensor, its index in those lists.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor], decay: float) -> None:
        self.decay = decay
        averaged = {name: t for name, t in tensors.items() if decay and t.is_floating_point()}
        unique = {id(tensor): tensor for tensor in averaged.values()}
        index_of = {identity: index for index, identity in enumerate(unique)}
        self.places = {name: index_of[id(tensor)] for name, tensor in averaged.items()}
        self.live = [tensor.detach() for tensor in unique.values()]
        self.averages = [tensor.clone() for tensor in self.live]

    def update(self, step: int) -> None:
        """Move the averages towards the current weights, after `step` steps of training."""
        if self.live:
            # The decay is lower in the first steps, so that the initial weights fade quickly.
            averages, live = ([*map(local_part, each)] for each in (self.averages, self.live))
            torch._foreach_lerp_(averages, live, 1 - min(self.decay, step / (step + 9)))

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
        target.copy_(sharded_like(source, target))
