"""The core of a recurrent decoder with location-aware attention (Chorowski et al., 2015).

Its `past` is the layers' states (N, 2 * layers * width), the context and the attention weights.

Shapes: B utterances, K hypotheses of each, N = B * K, T encoder frames, A the attention's width.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.decoders.config import LstmDecoderSettings
from stapes.nn.dropout import Dropout
from stapes.nn.recording import recorded


class LocationAttention(nn.Module):
    """A frame's energy is v · tanh(W frame + U query + F conv(the previous weights))."""

    def __init__(self, source_width: int, settings: LstmDecoderSettings) -> None:
        super().__init__()
        width, kernel = settings.attention, settings.kernel
        self.key = nn.Linear(source_width, width)
        self.query = nn.Linear(settings.width, width, bias=False)
        self.filters = nn.Conv1d(1, settings.filters, kernel, padding=kernel // 2, bias=False)
        self.location = nn.Linear(settings.filters, width, bias=False)
        self.energy = nn.Linear(width, 1, bias=False)

    def forward(self, query: Tensor, previous: Tensor, keys: Tensor, valid: Tensor) -> Tensor:
        """The weights (N, T), from keys (B, T, A)."""
        own = self.location(self.filters(previous[:, None]).mT) + self.query(query)[:, None]
        energies = self.energy((own.unflatten(0, (keys.size(0), -1)) + keys[:, None]).tanh())
        energies = energies[:, :, :, 0].float().masked_fill(~valid[:, None], float("-inf"))
        return energies.softmax(2).flatten(0, 1)


class Cell(nn.Module):
    """torch's LSTM cell, as one product. A state is its output and its cell, side by side."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(inputs + width, 4 * width)
        nn.init.ones_(self.gates.bias[width : 2 * width])  # it starts by remembering

    def forward(self, inputs: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, 1)
        enter, stay, news, leave = self.gates(torch.cat([inputs, output], 1)).float().chunk(4, 1)
        cell = stay.sigmoid() * cell + enter.sigmoid() * news.tanh()
        return torch.cat([leave.sigmoid() * cell.tanh(), cell], 1)


class LstmCore(nn.Module):
    def __init__(self, source_width: int, settings: LstmDecoderSettings) -> None:
        super().__init__()
        self.own_width, self.source_width = settings.width, source_width
        self.width = settings.width + source_width
        self.scale = settings.embedding**0.5
        inputs = [settings.embedding + source_width] + [settings.width] * (settings.layers - 1)
        self.cells = nn.ModuleList(Cell(size, settings.width) for size in inputs)
        self.attention = LocationAttention(source_width, settings)
        self.dropout = Dropout(settings.dropout)
        self.all_cells = 2 * settings.width * settings.layers
        self.state_size, self.past_size = self.all_cells * settings.discourse, 3

    def read(self, encoded: Tensor) -> list[Tensor]:
        return [encoded, self.attention.key(encoded)]

    def begin(self, state: Tensor, frames: int) -> list[Tensor]:
        """With no context, and looking at the first frame."""
        count = state.size(0)
        return [
            F.pad(state, (0, self.all_cells - self.state_size)),
            state.new_zeros(count, self.source_width),
            F.pad(state.new_ones(count, 1), (0, frames - 1)),
        ]

    def state_after(self, past: list[Tensor]) -> Tensor:
        return past[0][:, : self.state_size]

    def forward(
        self,
        embedded: Tensor,
        real: Tensor,
        attended: list[Tensor],
        valid: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """For each token, the top layer's output beside the context."""
        encoded, keys = attended
        state, context, weights = past
        outputs: list[Tensor] = []
        for step, token in enumerate(self.dropout(embedded * self.scale).unbind(1)):
            hidden, states = torch.cat([token, context], 1), list(state.chunk(len(self.cells), 1))
            for at, cell in enumerate(self.cells):
                states[at] = cell(hidden, states[at])
                hidden = self.dropout(states[at][:, : self.own_width])
                if at == 0:
                    weights = self.attention(hidden, weights, keys, valid)
            context = (weights.view(encoded.size(0), -1, encoded.size(1)) @ encoded).flatten(0, 1)
            outputs.append(torch.cat([hidden, context], 1))
            state = torch.where(real[:, step, None], torch.cat(states, 1), state)
        return torch.stack(outputs, 1), [state, context, weights]

    def watched(
        self, attended: list[Tensor], valid: Tensor
    ) -> AbstractContextManager[list[Tensor]]:
        """Gathers the attention weights."""
        return recorded([self.attention], lambda weights: weights[:, None])
