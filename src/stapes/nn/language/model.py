"""An LSTM or Transformer language model. One token, `boundary_id`, serves as BOS and EOS.

Each network maps embeddings (B, U, D) and a state to hidden states (B, U, D) and the next state. A
state is (B, state_size), and is zeros at the start. The result is the same however a text is cut
into calls.

Shapes: B texts, U tokens, D width, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import Memory, SelfAttention, visible_tokens
from stapes.nn.language.config import (
    LanguageModelSettings,
    LstmNetworkSettings,
    TransformerNetworkSettings,
)
from stapes.nn.layers import Dropout
from stapes.nn.lstm import Lstm
from stapes.nn.transformer import Stack


class LstmNetwork(nn.Module):
    """LSTM layers, with optional residual connections and a final gated linear unit (GLU)."""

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
        for index, layer in enumerate(self.layers):
            output, states[index] = layer.resume(hidden, states[index])  # type: ignore[operator]
            hidden = hidden + output if self.residual else output
        if self.gate is not None:
            hidden = F.glu(self.gate(hidden))
        return hidden, torch.cat(states, 1)


class TransformerNetwork(nn.Module):
    """A causal Transformer, whose state caches the keys and values of the last `context` tokens."""

    def __init__(self, settings: TransformerNetworkSettings) -> None:
        super().__init__()
        self.stack, self.scale = Stack(settings), settings.width**0.5
        self.memory = Memory(settings.context, settings.layers, settings.heads, settings.width)
        self.state_size = self.memory.size

    def forward(self, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        past = self.memory.recall(state)
        valid = F.pad(past[0], (0, hidden.size(1)), value=1.0)
        visible = visible_tokens(valid, hidden.size(1), self.memory.slots)
        outputs, past = self.stack(hidden * self.scale, visible, past[1:])
        past.insert(0, valid)
        return outputs[-1], self.memory.keep(past)

    @torch.jit.unused
    def attention_weights(self, embedded: Tensor) -> Tensor:
        """The last layer's weights (B, U, U) in a new text, as the mean over its heads."""
        valid = torch.ones_like(embedded[:, :, 0], dtype=torch.bool)
        visible = visible_tokens(valid, embedded.size(1), self.memory.slots)
        inputs = [embedded * self.scale, *self.stack(embedded * self.scale, visible, [])[0]]
        attention = self.stack.layers[-1].attention
        assert isinstance(attention, SelfAttention)
        return attention.weights(inputs[-2], visible).mean(1)


class LanguageModel(nn.Module):
    """A token embedding, a network and an output layer, which predict each next token."""

    def __init__(self, settings: LanguageModelSettings, vocabulary: int, boundary_id: int) -> None:
        super().__init__()
        self.bos_id = self.eos_id = boundary_id
        network, self.backward = settings.network, settings.backward
        self.width = network.width
        self.embedding = nn.Embedding(vocabulary, self.width)
        nn.init.normal_(self.embedding.weight, std=self.width**-0.5)
        self.dropout = Dropout(network.dropout)
        self.network = (
            LstmNetwork(network)
            if isinstance(network, LstmNetworkSettings)
            else TransformerNetwork(network)
        )
        self.output = nn.Linear(self.width, vocabulary)
        if settings.tied:
            self.output.weight = self.embedding.weight

    def start(self, count: int) -> Tensor:
        """The initial state (count, state_size) of that many texts."""
        return self.embedding.weight.new_zeros(count, self.network.state_size)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities (B, U, V) of what follows each token, and the state after them."""
        hidden, state = self.states(tokens, state)
        return self.output(hidden).float().log_softmax(2), state

    def states(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, but return the hidden states (B, U, D) before the output layer."""
        return self.network(self.dropout(self.embedding(tokens)), state)
