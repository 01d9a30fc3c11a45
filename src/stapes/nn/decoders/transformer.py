"""The core of a pre-norm Transformer decoder (Vaswani et al., 2017).

Its `past` is the key-value cache, in the layout that `stapes.nn.attention.Memory` describes.

Shapes: B utterances, N hypotheses, U tokens, T encoder frames, D width, H heads, E a head's width.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from stapes.nn.attention import Memory, SelfAttention, attend, sinusoids, visible_tokens
from stapes.nn.decoders.config import TransformerDecoderSettings
from stapes.nn.layers import Dropout, FeedForward
from stapes.nn.recording import recorded


class SourceAttention(nn.Module):
    """Pre-norm cross-attention to the encoder's output. The caller adds the residual connection."""

    def __init__(self, source_width: int, settings: TransformerDecoderSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.project = nn.Linear(source_width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def read(self, encoded: Tensor) -> Tensor:
        """Project the encoder's output to keys and values, (2, B, H, T, E)."""
        return self.project(encoded).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, hidden: Tensor, attended: Tensor, valid: Tensor) -> Tensor:
        keys, values = attended.unbind(0)
        queries = self.as_queries(self.query(self.norm(hidden)), keys)
        context = attend(queries, keys, values, valid[:, None, None])
        return self.dropout(self.merge(context)).view_as(hidden)

    def as_queries(self, projected: Tensor, keys: Tensor) -> Tensor:
        """Reshape (N, U, D) to (B, H, N / B * U, E), so that hypotheses share their keys."""
        return projected.view(keys.size(0), -1, self.heads, keys.size(3)).transpose(1, 2)


class Layer(nn.Module):
    """Causal self-attention (`own`), cross-attention (`source`) and a feed-forward module."""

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
        branch, keys_values = self.own(hidden, visible, 0, past)
        hidden = hidden + branch
        hidden = hidden + self.source(hidden, attended, valid)
        return hidden + self.feed_forward(hidden), keys_values


class TransformerCore(nn.Module):
    """Positional encodings, the decoder layers and a final layer norm."""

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
        """Each layer's keys and values for cross-attention, (2, B, H, T, E)."""
        if self.source_positions:
            encoded = encoded + sinusoids(0, encoded.size(1), encoded.size(2), encoded.device)
        return [layer.read(encoded) for layer in self.layers]  # type: ignore[operator]

    def begin(self, state: Tensor, frames: int) -> list[Tensor]:
        """The first `past`, which holds any memory of the document's earlier utterances."""
        return self.memory.recall(state)

    def state_after(self, past: list[Tensor]) -> Tensor:
        """The state (N, state_size) to pass to the document's next utterance."""
        return self.memory.keep(past)

    def forward(
        self,
        embedded: Tensor,
        token_mask: Tensor,
        attended: list[Tensor],
        valid: Tensor,
        past: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """Map embedded tokens (N, U, D) to hidden states (N, U, D) and the new `past`."""
        hidden, count = embedded * self.width**0.5, embedded.size(1)
        if self.absolute:
            hidden = hidden + sinusoids(past[0].size(1), count, self.width, hidden.device)
        hidden, new_past = self.dropout(hidden), [torch.cat([past[0], token_mask], 1)]
        visible = visible_tokens(new_past[0], count)
        for index, layer in enumerate(self.layers):
            hidden, keys_values = layer(hidden, visible, past[index + 1], attended[index], valid)
            new_past.append(keys_values)
        return self.norm(hidden), new_past

    def source_attentions(self) -> list[SourceAttention]:
        """The cross-attention modules, from the first layer to the last."""
        return [part for part in self.modules() if isinstance(part, SourceAttention)]

    def watched(
        self, attended: list[Tensor], valid: Tensor
    ) -> AbstractContextManager[list[Tensor]]:
        """A context that collects the last layer's cross-attention weights, averaged over heads."""
        attention, keys = self.source_attentions()[-1], attended[-1][0]

        def weights(projected: Tensor) -> Tensor:
            scores = attention.as_queries(projected, keys) @ keys.mT * keys.size(3) ** -0.5
            return scores.masked_fill(~valid[:, None, None], -torch.inf).softmax(3).mean(1)

        return recorded([attention.query], weights)
