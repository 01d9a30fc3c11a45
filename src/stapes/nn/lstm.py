"""LSTM layers, initialised as MLPerf's RNN-T has them."""

import torch
from torch import Tensor, nn

from stapes.nn.dropout import Dropout
from stapes.nn.padding import reversed_within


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
        return self.resume(inputs, inputs.new_zeros(inputs.size(0), self.state_size))[0]

    def resume(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the state after them."""
        weight: Tensor = self.layers.weight_hh_l0  # type: ignore[assignment]
        dtype = weight.dtype
        both = state.to(dtype).unflatten(1, (2, self.depth, self.width)).permute(1, 2, 0, 3)
        inputs, start = inputs.to(dtype), (both[0].contiguous(), both[1].contiguous())
        # Autocast would give cuDNN float16 even where bfloat16 is asked for, and so with no loss
        # scaling. On a CPU, only some processors have an LSTM in half precision.
        if inputs.is_cuda:
            with torch.autocast("cuda", enabled=False):
                outputs, (hidden, cell) = self.layers(inputs, start)
        else:
            with torch.autocast("cpu", enabled=False):
                outputs, (hidden, cell) = self.layers(inputs, start)
        return self.dropout(outputs), torch.stack([hidden, cell]).permute(2, 0, 1, 3).flatten(1)


class Blstm(nn.Module):
    """One layer each way, summed. On a CPU, packed sequences would be several times slower."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.forwards, self.backwards = (Lstm(inputs, width, 1, 0, 1) for _ in range(2))
        self.dropout = Dropout(dropout)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        backwards = reversed_within(self.backwards(reversed_within(inputs, lengths)), lengths)
        return self.dropout(self.forwards(inputs) + backwards)
