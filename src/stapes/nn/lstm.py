"""LSTM layers, initialised as MLPerf's RNN-T has them."""

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from stapes.nn.layers import Dropout
from stapes.nn.padding import reversed_within


@torch.jit.unused
def _is_autocast_to_float16(inputs: Tensor) -> bool:
    is_autocast = inputs.is_cuda and torch.is_autocast_enabled("cuda")
    return is_autocast and torch.get_autocast_dtype("cuda") == torch.float16


class Lstm(nn.Module):
    """Unidirectional LSTM layers, with dropout after every layer.

    The hidden and cell states are packed into one tensor (B, 2 * layers * width), which is zeros at
    the start. `scale` multiplies the initial weights and biases.
    """

    def __init__(self, inputs: int, width: int, layers: int, dropout: float, scale: float) -> None:
        super().__init__()
        self.width, self.depth, self.state_size = width, layers, 2 * layers * width
        self.layers = nn.LSTM(
            inputs, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0
        )
        self.dropout = Dropout(dropout)
        with torch.no_grad():
            for name, weight in self.layers.named_parameters():
                if name.startswith("bias"):  # the forget gate's two biases add up to 1
                    weight[width : 2 * width] = 1 if name.startswith("bias_ih") else 0
                weight.mul_(scale)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (B, T, inputs) to (B, T, width), starting from a state of zeros."""
        return self.resume(inputs, inputs.new_zeros(inputs.size(0), self.state_size))[0]

    def resume(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Continue from `state` over (B, T, inputs). Returns (B, T, width) and the next state."""
        weight: Tensor = self.layers.weight_hh_l0  # type: ignore[assignment]
        dtype = weight.dtype
        stacked = state.to(dtype).unflatten(1, (2, self.depth, self.width)).permute(1, 2, 0, 3)
        inputs, start = inputs.to(dtype), (stacked[0].contiguous(), stacked[1].contiguous())
        # Autocast would give cuDNN float16 even where bfloat16 is asked for, and so with no loss
        # scaling. On a CPU, only some processors have an LSTM in half precision.
        if is_scripting() or _is_autocast_to_float16(inputs):
            outputs, (hidden, cell) = self.layers(inputs, start)
        elif inputs.is_cuda:
            with torch.autocast("cuda", enabled=False):
                outputs, (hidden, cell) = self.layers(inputs, start)
        else:
            with torch.autocast("cpu", enabled=False):
                outputs, (hidden, cell) = self.layers(inputs, start)
        return self.dropout(outputs), torch.stack([hidden, cell]).permute(2, 0, 1, 3).flatten(1)


class Blstm(nn.Module):
    """A bidirectional LSTM layer whose two directions are summed.

    It reverses each utterance itself, since packed sequences are several times slower on a CPU.
    """

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.forwards, self.backwards = (Lstm(inputs, width, 1, 0, 1) for _ in range(2))
        self.dropout = Dropout(dropout)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Map padded (B, T, inputs) of `lengths` (B,) to (B, T, width)."""
        backwards = reversed_within(self.backwards(reversed_within(inputs, lengths)), lengths)
        return self.dropout(self.forwards(inputs) + backwards)
