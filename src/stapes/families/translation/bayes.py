"""Bayes by backprop (Blundell et al., 2015): Gaussian weights, sampled anew for each batch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import SelfAttention
from stapes.nn.decoders.transformer import SourceAttention
from stapes.nn.layers import FeedForward

# The prior is an equal mixture of N(0, 1) and a narrow normal with this log standard deviation.
NARROW_LOG_STD = -4


class UncertainLinear(nn.Module):
    """A linear layer with Gaussian weights. It uses their mean, unless a sample is drawn."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        # The standard deviation is softplus(rho). It is 1-D so that weight decay and Muon skip it.
        self.rho = nn.Parameter(torch.randn(self.weight.numel()) * 0.1 - 5)
        self.drawn: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight if self.drawn is None else self.drawn, self.bias)

    def draw(self) -> Tensor:
        """Sample the weights w, and return ln q(w) - ln p(w), an estimate of the KL term."""
        deviation, noise = F.softplus(self.rho).view_as(self.weight), torch.randn_like(self.weight)
        self.drawn = drawn = self.weight + deviation * noise
        wide, narrow = (
            -drawn.square() / 2,
            -(drawn / math.exp(NARROW_LOG_STD)).square() / 2 - NARROW_LOG_STD,
        )
        prior = torch.logaddexp(wide, narrow) - math.log(2)
        return (-noise.square() / 2 - deviation.log() - prior).sum()  # the factors of 2π cancel

    def __prepare_scriptable__(self) -> nn.Module:
        """An export has a plain linear layer with the mean weights."""
        linear = nn.Linear(self.weight.size(1), self.weight.size(0))
        linear.weight, linear.bias = self.weight, self.bias
        return linear


def make_uncertain(*parts: nn.Module) -> None:
    """Replace the linear layers of every attention and feed-forward block in these modules."""
    for module in [module for part in parts for module in part.modules()]:
        if isinstance(module, FeedForward | SelfAttention | SourceAttention):
            for name, layer in module.named_children():
                if isinstance(layer, nn.Linear):
                    setattr(module, name, UncertainLinear(layer))


@contextmanager
def drawn_weights(model: nn.Module) -> Iterator[list[Tensor]]:
    """Use one sample of the weights within the context. Yields each layer's ln q(w) - ln p(w)."""
    layers = [layer for layer in model.modules() if isinstance(layer, UncertainLinear)]
    try:
        yield [layer.draw() for layer in layers]
    finally:
        for layer in layers:
            layer.drawn = None
