"""LSTM layers, initialised as MLPerf's RNN-T has them."""

import torch
from torch import Tensor, nn

from stapes.nn.dropout import Dropout


class Lstm(nn.Module):
    """With dropout after every layer. A state is (B, 2 * layers * width); zeros are the start."""

    def __init__(self, inputs: int, width: int, layers: int, dropout: float, scale: float) -> None:
        super().__init__()
        self.width, self.depth, self.state_size = width, layers, 2 * layers * width
        self.layers = nn.LSTM(
            inputs, width, layers, batch_first=True, dropout=dropout * (layers > 1)
        )
        self.dropout = Dropout(dropout)
        with torch.no_grad():
            for name, weight in self.layers.named_parameters():
                if name.startswith("bias"):  # each gate has two; the forget gate's add up to 1
                    weight[width : 2 * width] = name.startswith("bias_ih")
                weight.mul_(scale)

    def forward(self, inputs: Tensor) -> Tensor:
        """(B, T, inputs) to (B, T, width), from the start."""
        if inputs.is_cpu:  # where torch's LSTM has half precision on some processors only
            with torch.autocast("cpu", enabled=False):
                outputs = self.layers(inputs.to(self.layers.weight_hh_l0.dtype))[0]
        else:
            outputs = self.layers(inputs)[0]
        return self.dropout(outputs)

    def resume(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """For inference: the outputs, and the state after them."""
        both = state.unflatten(1, (2, self.depth, self.width)).permute(1, 2, 0, 3).contiguous()
        outputs, (hidden, cell) = self.layers(inputs, (both[0], both[1]))
        return outputs, torch.stack([hidden, cell]).permute(2, 0, 1, 3).flatten(1)
