"""The core of a Transformer decoder (Vaswani et al., 2017). Its `past` is as `Memory` has it.

Shapes: B utterances, T encoder frames, D width, H heads, E a head's width.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from stapes.nn.attention import attend, sinusoids, visible_tokens
from stapes.nn.decoders.config import TransformerDecoderSettings
from stapes.nn.dropout import Dropout
from stapes.nn.feed_forward import FeedForward
from stapes.nn.memory import Memory
from stapes.nn.recording import recorded
from stapes.nn.self_attention import SelfAttention


class SourceAttention(nn.Module):
    def __init__(self, source_width: int, settings: TransformerDecoderSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.project = nn.Linear(source_width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def read(self, encoded: Tensor) -> Tensor:
        """Keys and values, (2, B, H, T, E)."""
        return self.project(encoded).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, hidden: Tensor, attended: Tensor, valid: Tensor) -> Tensor:
        keys, values = attended.unbind(0)
        queries = self.as_queries(self.query(self.norm(hidden)), keys)
        mixed = attend(queries, keys, values, valid[:, None, None])
        return self.dropout(self.merge(mixed)).view_as(hidden)

    def as_queries(self, asked: Tensor, keys: Tensor) -> Tensor:
        """All the hypotheses of an utterance query it together, as one longer sentence."""
        return asked.view(keys.size(0), -1, self.heads, keys.size(3)).transpose(1, 2)


class Layer(nn.Module):
    def __init__(self, source_width: int, settings: TransformerDecoderSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.own = SelfAttention(width, settings.heads, dropout, settings.positions)
        self.source = SourceAttention(source_width, settings)
        self.feed_forward = FeedForward(width, settings.feed_forward, nn.ReLU(), dropout)

    def read(self, encoded: Tensor) -> Tensor:
        return self.source.read(encoded)

    def forward(
        self, hidden: Tensor, visible: Tensor, past: Tensor, attended: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        branch, seen = self.own(hidden, visible, 0, past)
        hidden = hidden + branch
        hidden = hidden + self.source(hidden, attended, valid)
        return hidden + self.feed_forward(hidden), seen


class TransformerCore(nn.Module):
    def __init__(self, source_width: int, settings: TransformerDecoderSettings) -> None:
        super().__init__()
        self.width, self.source_positions = settings.width, settings.source_positions
        self.absolute = settings.positions == "sinusoid"
        self.dropout = Dropout(settings.dropout)
        self.layers = nn.ModuleList(Layer(source_width, settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(self.width)
        self.memory = Memory(settings.memory, settings.layers, settings.heads, self.width)
        self.state_size, self.past_size = self.memory.size, 1 + settings.layers

    def read(self, encoded: Tensor) -> list[Tensor]:
        if self.source_positions:
            encoded = encoded + sinusoids(0, encoded.size(1), encoded.size(2), encoded.device)
        return [layer.read(encoded) for layer in self.layers]  # type: ignore[operator]

    def begin(self, state: Tensor, frames: int) -> list[Tensor]:
        return self.memory.recall(state)

    def state_after(self, past: list[Tensor]) -> Tensor:
        return self.memory.keep(past)

    def forward(
        self,
        embedded: Tensor,
        real: Tensor,
        attended: list[Tensor],
        valid: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, count = embedded * self.width**0.5, embedded.size(1)
        if self.absolute:
            hidden = hidden + sinusoids(past[0].size(1), count, self.width, hidden.device)
        hidden, remembered = self.dropout(hidden), [torch.cat([past[0], real], 1)]
        visible = visible_tokens(remembered[0], count)
        for at, layer in enumerate(self.layers):
            hidden, seen = layer(hidden, visible, past[at + 1], attended[at], valid)
            remembered.append(seen)
        return self.norm(hidden), remembered

    def source_attentions(self) -> list[SourceAttention]:
        return [part for part in self.modules() if isinstance(part, SourceAttention)]

    def watched(
        self, attended: list[Tensor], valid: Tensor
    ) -> AbstractContextManager[list[Tensor]]:
        """Gathers the last layer's attention weights, averaged over its heads."""
        attention, keys = self.source_attentions()[-1], attended[-1][0]

        def weights(asked: Tensor) -> Tensor:
            scores = attention.as_queries(asked, keys) @ keys.mT * keys.size(3) ** -0.5
            return scores.masked_fill(~valid[:, None, None], -torch.inf).softmax(3).mean(1)

        return recorded([attention.query], weights)
