"""The core of a recurrent decoder with location-aware attention (Chorowski et al., 2015).

Its `past` is the layers' states (N, 2 * layers * width), the context and the attention weights.

Shapes: B utterances, K hypotheses of each, N = B * K, T encoder frames, A the attention's width.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.decoders.config import LstmDecoderSettings
from stapes.nn.layers import Dropout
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
        """New attention weights (N, T), from the `previous` ones (N, T) and keys (B, T, A)."""
        projected = self.location(self.filters(previous[:, None]).mT) + self.query(query)[:, None]
        energies = self.energy((projected.unflatten(0, (keys.size(0), -1)) + keys[:, None]).tanh())
        energies = energies[:, :, :, 0].float().masked_fill(~valid[:, None], float("-inf"))
        return energies.softmax(2).flatten(0, 1)


class Cell(nn.Module):
    """An LSTM cell with one matrix product. Its state is the output and the cell, concatenated."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(inputs + width, 4 * width)
        nn.init.ones_(self.gates.bias[width : 2 * width])  # the forget gate starts open

    def forward(self, inputs: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, 1)
        input_gate, forget_gate, candidate, output_gate = (
            self.gates(torch.cat([inputs, output], 1)).float().chunk(4, 1)
        )
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return torch.cat([output_gate.sigmoid() * cell.tanh(), cell], 1)


class LstmCore(nn.Module):
    """LSTM layers with input feeding: each step reads its token and the previous context vector."""

    def __init__(self, source_width: int, settings: LstmDecoderSettings) -> None:
        super().__init__()
        self.own_width, self.source_width = settings.width, source_width
        self.width = settings.width + source_width
        self.scale = settings.embedding**0.5
        inputs = [settings.embedding + source_width] + [settings.width] * (settings.layers - 1)
        self.cells = nn.ModuleList(Cell(size, settings.width) for size in inputs)
        self.attention = LocationAttention(source_width, settings)
        self.dropout = Dropout(settings.dropout)
        self.packed_size = 2 * settings.width * settings.layers
        self.state_size = self.packed_size if settings.discourse else 0
        self.past_size = 3

    def read(self, encoded: Tensor) -> list[Tensor]:
        """The attention's values (B, T, source_width) and keys (B, T, A)."""
        return [encoded, self.attention.key(encoded)]

    def begin(self, state: Tensor, frames: int) -> list[Tensor]:
        """The first `past`: a context of zeros, and all attention on the first frame."""
        count = state.size(0)
        return [
            F.pad(state, (0, self.packed_size - self.state_size)),
            state.new_zeros(count, self.source_width),
            F.pad(state.new_ones(count, 1), (0, frames - 1)),
        ]

    def state_after(self, past: list[Tensor]) -> Tensor:
        """The state (N, state_size) to pass to the document's next utterance."""
        return past[0][:, : self.state_size]

    def forward(
        self,
        embedded: Tensor,
        token_mask: Tensor,
        attended: list[Tensor],
        valid: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """Run over embedded tokens (N, U, embedding). Padding leaves the state unchanged.

        Returns:
            The top layer's outputs joined with the context vectors (N, U, width), and the `past`.
        """
        encoded, keys = attended
        state, context, weights = past
        outputs: list[Tensor] = []
        for step, token in enumerate(self.dropout(embedded * self.scale).unbind(1)):
            hidden, states = torch.cat([token, context], 1), list(state.chunk(len(self.cells), 1))
            for index, cell in enumerate(self.cells):
                states[index] = cell(hidden, states[index])
                hidden = self.dropout(states[index][:, : self.own_width])
                if index == 0:
                    weights = self.attention(hidden, weights, keys, valid)
            context = (weights.view(encoded.size(0), -1, encoded.size(1)) @ encoded).flatten(0, 1)
            outputs.append(torch.cat([hidden, context], 1))
            state = torch.where(token_mask[:, step, None], torch.cat(states, 1), state)
        return torch.stack(outputs, 1), [state, context, weights]

    def watched(
        self, attended: list[Tensor], valid: Tensor
    ) -> AbstractContextManager[list[Tensor]]:
        """A context that collects each step's attention weights, (N, 1, T)."""
        return recorded([self.attention], lambda weights: weights[:, None])
