"""Bayes by backprop (Blundell et al., 2015): weights that are drawn anew for each batch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.decoders.transformer import SourceAttention
from stapes.nn.feed_forward import FeedForward
from stapes.nn.self_attention import SelfAttention

NARROW = -4  # the prior is half N(0, 1), and half a normal with this logarithm of its deviation


class UncertainLinear(nn.Module):
    """It uses its mean, unless it holds a draw."""

    def __init__(self, certain: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = certain.weight, certain.bias
        # The deviation is softplus(rho). Flat, so that it is spared weight decay and Muon.
        self.rho = nn.Parameter(torch.randn(self.weight.numel()) * 0.1 - 5)
        self.drawn: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight if self.drawn is None else self.drawn, self.bias)

    def draw(self) -> Tensor:
        """Returns ln q(w) - ln p(w) of the draw."""
        deviation, noise = F.softplus(self.rho).view_as(self.weight), torch.randn_like(self.weight)
        self.drawn = drawn = self.weight + deviation * noise
        wide, narrow = -drawn.square() / 2, -(drawn / math.exp(NARROW)).square() / 2 - NARROW
        prior = torch.logaddexp(wide, narrow) - math.log(2)
        return (-noise.square() / 2 - deviation.log() - prior).sum()  # the factors of 2π cancel

    def __prepare_scriptable__(self) -> nn.Module:
        certain = nn.Linear(self.weight.size(1), self.weight.size(0))
        certain.weight, certain.bias = self.weight, self.bias
        return certain


def make_uncertain(*parts: nn.Module) -> None:
    for module in [module for part in parts for module in part.modules()]:
        if isinstance(module, FeedForward | SelfAttention | SourceAttention):
            for name, layer in module.named_children():
                if isinstance(layer, nn.Linear):
                    setattr(module, name, UncertainLinear(layer))


@contextmanager
def drawn_weights(model: nn.Module) -> Iterator[list[Tensor]]:
    """Inside, the model has one draw of its weights. Gives each layer's ln q(w) - ln p(w)."""
    layers = [layer for layer in model.modules() if isinstance(layer, UncertainLinear)]
    try:
        yield [layer.draw() for layer in layers]
    finally:
        for layer in layers:
            layer.drawn = None
