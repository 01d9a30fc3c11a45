"""An exponential moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class MovingAverage:
    """Averages parameters and floating-point buffers. With a decay of 0 it does nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        tied_once = {id(t): t for t in model.state_dict(keep_vars=True).values()}.values()
        self.live = [t.detach() for t in tied_once if decay and t.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self.live]

    def update(self, step: int) -> None:
        if self.live:
            # It starts with a short memory, or the initial weights would linger.
            torch._foreach_lerp_(self.averages, self.live, 1 - min(self.decay, step / (step + 9)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model holds the averages inside the block."""
        originals = [tensor.clone() for tensor in self.live]
        copy_all(self.live, self.averages)
        try:
            yield
        finally:
            copy_all(self.live, originals)


def copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
