"""The transducer's predictors. A search holds a state (..., S) for each hypothesis.

Shapes: B utterances, U labels, J joiner width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.transducer.config import LstmPredictorSettings, StatelessSettings
from stapes.nn.lstm import Lstm


class StatelessPredictor(nn.Module):
    """Ghodsi et al., 2020: the sum of an embedding for each of the latest tokens.

    The state is those tokens, oldest first. Blanks stand before the first.
    """

    offsets: Tensor

    def __init__(self, vocabulary: int, settings: StatelessSettings, joiner: int) -> None:
        super().__init__()
        self.context = settings.context
        self.embedding = nn.Embedding(self.context * vocabulary, joiner)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.register_buffer("offsets", torch.arange(self.context) * vocabulary, persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """(..., J)"""
        return self.embedding(state + self.offsets).sum(-2)

    def start(self, count: int) -> Tensor:
        return self.offsets.new_zeros(count, self.context)

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        """States (N, S) after tokens (N,). A blank changes nothing."""
        moved = torch.cat([state[:, 1:], token[:, None]], 1)
        return torch.where(token[:, None] != 0, moved, state)

    def along(self, targets: Tensor) -> Tensor:
        """(B, U) labels to the (B, U + 1, J) predictions before and after each."""
        return self.forward(F.pad(targets, (self.context, 0)).unfold(1, self.context, 1))


class LstmPredictor(nn.Module):
    """MLPerf's. It starts from a vector of zeros, so the blank needs no embedding.

    The state is the prediction, and then the LSTM's own state.
    """

    def __init__(self, vocabulary: int, settings: LstmPredictorSettings, joiner: int) -> None:
        super().__init__()
        width, self.joiner = settings.width, joiner
        self.embedding = nn.Embedding(vocabulary - 1, width)
        self.lstm = Lstm(width, width, settings.layers, settings.dropout, settings.initial_scale)
        self.to_joiner = nn.Linear(width, joiner)

    def forward(self, state: Tensor) -> Tensor:
        return state[..., : self.joiner]

    def start(self, count: int) -> Tensor:
        empty = self.embedding.weight.new_zeros(1, self.joiner + self.lstm.state_size)
        return self._read(empty, empty.new_zeros(1, dtype=torch.long)).repeat(count, 1)

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        grew = token.nonzero()[:, 0]  # most frames are blanks, which cost nothing this way
        if grew.numel() == 0:
            return state
        return state.index_copy(0, grew, self._read(state[grew], token[grew]))

    def along(self, targets: Tensor) -> Tensor:
        return self.to_joiner(self.lstm(self._embed(F.pad(targets, (1, 0)))))

    def resume(self, tokens: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction after tokens (N, 1), and the LSTM's own state."""
        output, memory = self.lstm.resume(self._embed(tokens), memory)
        return self.to_joiner(output[:, 0]), memory

    def _read(self, state: Tensor, token: Tensor) -> Tensor:
        return torch.cat(self.resume(token[:, None], state[:, self.joiner :]), 1).to(state.dtype)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding((tokens - 1).clamp_min(0)) * (tokens != 0)[:, :, None]
