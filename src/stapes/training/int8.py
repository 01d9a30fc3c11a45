"""Training through frozen linear layers in 8-bit integers, as QLoRA does in 4, on a CPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from stapes.errors import StapesError
from stapes.nn.int8 import Int8Linear, require_int8
from stapes.pretrained.linear import Pointwise


class Int8Layer:
    """A frozen layer's two products. Each quantises the weight when it is first needed."""

    def __init__(self, layer: nn.Linear | Pointwise) -> None:
        self.layer = layer

    @cached_property
    def forward(self) -> Int8Linear:
        return Int8Linear(self.layer.weight.flatten(1), self.layer.bias)

    @cached_property
    def backward(self) -> Int8Linear:
        """Maps the output's gradient to the input's."""
        return Int8Linear(self.layer.weight.flatten(1).T.contiguous(), None)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _Product.apply(inputs, self)


class _Context(FunctionCtx):
    layer: Int8Layer


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, inputs: Tensor, layer: Int8Layer) -> Tensor:
        ctx.layer = layer
        return layer.forward(inputs)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient), None


def frozen_linear_layers(model: nn.Module) -> list[Int8Layer]:
    """The linear layers that never train, of a model in which all that will train is thawed.

    Raises:
        StapesError: If it has none, or if this torch has no int8 products.
    """
    require_int8("train.int8")
    layers = [
        Int8Layer(layer)
        for layer in model.modules()
        if isinstance(layer, nn.Linear | Pointwise)
        and not any(parameter.requires_grad for parameter in layer.parameters())
    ]
    if not layers:
        raise StapesError(
            "train.int8 is for frozen linear layers, and this model has none. Set it to false, or "
            "use train.lora."
        )
    return layers


@contextmanager
def in_int8(layers: Sequence[Int8Layer]) -> Iterator[None]:
    """Within the block, these layers multiply in int8. Their weights stay as they are."""
    for product in layers:
        vars(product.layer)["forward"] = product
    try:
        yield
    finally:
        for product in layers:
            del vars(product.layer)["forward"]
