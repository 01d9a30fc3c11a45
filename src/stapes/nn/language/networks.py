"""What stands between a language model's embedding and its output.

Each takes (texts, tokens, width) and a state, and returns both. A state has a row of a fixed size
for each text, and is zeros at the start. How a text is cut into calls does not change the result.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import visible_tokens
from stapes.nn.language.config import LstmNetworkSettings, TransformerNetworkSettings
from stapes.nn.lstm import Lstm
from stapes.nn.memory import Memory
from stapes.nn.transformer import Stack


class LstmNetwork(nn.Module):
    def __init__(self, settings: LstmNetworkSettings) -> None:
        super().__init__()
        width, self.residual = settings.width, settings.residual
        self.state_size = 2 * width * settings.layers
        self.layers = nn.ModuleList(
            Lstm(width, width, 1, settings.dropout, 1) for _ in range(settings.layers)
        )
        self.gate = nn.Linear(width, 2 * width) if settings.glu else None

    def forward(self, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        states = list(state.chunk(len(self.layers), 1))
        for at, layer in enumerate(self.layers):
            output, states[at] = layer.resume(hidden, states[at])  # type: ignore[operator]
            hidden = hidden + output if self.residual else output
        if self.gate is not None:
            hidden = F.glu(self.gate(hidden))
        return hidden, torch.cat(states, 1)


class TransformerNetwork(nn.Module):
    def __init__(self, settings: TransformerNetworkSettings) -> None:
        super().__init__()
        self.stack, self.scale = Stack(settings), settings.width**0.5
        self.memory = Memory(settings.context, settings.layers, settings.heads, settings.width)
        self.state_size = self.memory.size

    def forward(self, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        past = self.memory.recall(state)
        real = F.pad(past[0], (0, hidden.size(1)), value=1.0)
        visible = visible_tokens(real, hidden.size(1), self.memory.slots)
        outputs, past = self.stack(hidden * self.scale, visible, past[1:])
        past.insert(0, real)
        return outputs[-1], self.memory.keep(past)
