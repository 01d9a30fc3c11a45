"""The linear layers of the large networks, with the fastest matrix product that the device has."""

from torch import Tensor, nn

from stapes.losses.matmul import linear


class Linear(nn.Linear):
    """`nn.Linear`, but faster on some processors."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class Pointwise(nn.Conv1d):
    """A convolution of kernel 1, which takes frames (..., channels) as a linear layer does."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 1, bias=bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight.squeeze(2), self.bias)
