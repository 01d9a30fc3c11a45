"""The Transformer decoder (Vaswani et al., 2017), with its norms before each branch.

Token 0, which is the blank elsewhere, starts and ends a sentence here. Each utterance may have
several hypotheses, which share its encoder output.

Shapes: B utterances, N hypotheses in all, U tokens, T encoder frames, D width, H heads, E a head's
width, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import attend, sinusoids
from stapes.nn.config import DecoderSettings
from stapes.nn.dropout import Dropout
from stapes.nn.feed_forward import FeedForward
from stapes.nn.padding import valid_frames


def _split_heads(projected: Tensor, parts: int, heads: int) -> Tensor:
    """(B, T, parts * D) to (B, parts, H, T, E)."""
    return projected.unflatten(2, (parts, heads, -1)).permute(0, 2, 3, 1, 4)


class Layer(nn.Module):
    def __init__(self, source_width: int, settings: DecoderSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.own_norm, self.source_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.own_project = nn.Linear(width, 3 * width)
        self.own_merge = nn.Linear(width, width)
        self.source_query = nn.Linear(width, width)
        self.source_project = nn.Linear(source_width, 2 * width)
        self.source_merge = nn.Linear(width, width)
        self.feed_forward = FeedForward(width, settings.feed_forward, nn.ReLU(), settings.dropout)
        self.dropout = Dropout(settings.dropout)

    def read(self, encoded: Tensor) -> Tensor:
        return _split_heads(self.source_project(encoded), 2, self.heads)

    def forward(
        self, hidden: Tensor, source: Tensor, visible: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`past` and `source` hold keys and values: (N, 2, H, U, E) and (B, 2, H, T, E)."""
        projected = _split_heads(self.own_project(self.own_norm(hidden)), 3, self.heads)
        queries, seen = projected.split([1, 2], 1)
        if past is not None:
            seen = torch.cat([past, seen], 3)
        keys, values = seen.unbind(1)
        mixed = attend(queries.squeeze(1), keys, values, None, causal=past is None)
        hidden = hidden + self.dropout(self.own_merge(mixed))

        # All the hypotheses of an utterance query it together, as one longer sentence.
        asked = self.source_query(self.source_norm(hidden)).view(source.size(0), -1, hidden.size(2))
        keys, values = source.unbind(1)
        mixed = attend(_split_heads(asked, 1, self.heads).squeeze(1), keys, values, visible)
        hidden = hidden + self.dropout(self.source_merge(mixed)).view_as(hidden)
        return hidden + self.feed_forward(hidden), seen


class Decoder(nn.Module):
    def __init__(
        self, vocabulary: int, source_width: int, layers: int, settings: DecoderSettings
    ) -> None:
        super().__init__()
        self.width, self.source_positions = settings.width, settings.source_positions
        self.embedding = nn.Embedding(vocabulary, self.width)
        nn.init.normal_(self.embedding.weight, std=self.width**-0.5)
        self.dropout = Dropout(settings.dropout)
        self.layers = nn.ModuleList(Layer(source_width, settings) for _ in range(layers))
        self.norm = nn.LayerNorm(self.width)
        self.output = nn.Linear(self.width, vocabulary)

    def forward(self, tokens: Tensor, encoded: Tensor, lengths: Tensor) -> Tensor:
        """Sentences (N, U) to log-probabilities (N, U + 1, V): of each token, then of the end."""
        sources, visible = self.read(encoded, lengths)
        return self.extend(F.pad(tokens, (1, 0)), sources, visible, [])[0]

    def read(self, encoded: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        """What each layer attends to, and which of its frames are real."""
        if self.source_positions:
            encoded = encoded + sinusoids(0, encoded.size(1), encoded.size(2), encoded.device)
        valid = valid_frames(lengths, encoded.size(1), encoded.device)
        sources = [layer.read(encoded) for layer in self.layers]  # type: ignore[operator]
        return sources, valid[:, None, None, :]

    def extend(
        self, tokens: Tensor, sources: list[Tensor], visible: Tensor, past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Log-probabilities of what follows each token, and the `past` for the next call.

        After the first call, whose `past` is empty, each takes one token for each hypothesis.
        """
        done = past[0].size(3) if len(past) > 0 else 0
        places = sinusoids(done, tokens.size(1), self.width, tokens.device)
        hidden = self.dropout(self.embedding(tokens) * self.width**0.5 + places)
        remembered: list[Tensor] = []
        for at, layer in enumerate(self.layers):
            hidden, seen = layer(hidden, sources[at], visible, past[at] if done > 0 else None)
            remembered.append(seen)
        return self.output(self.norm(hidden)).float().log_softmax(2), remembered


def reversed_sentences(tokens: Tensor) -> Tensor:
    """Each row of (N, U) backwards, with its padding of zeros still at the end."""
    places = (
        (tokens != 0).sum(1, keepdim=True) - 1 - torch.arange(tokens.size(1), device=tokens.device)
    )
    return tokens.gather(1, places.clamp_min(0)) * (places >= 0)


def sentence_scores(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """(N,) the log-probability of each sentence, its end included."""
    picked = log_probs.gather(2, F.pad(tokens, (0, 1))[:, :, None])[:, :, 0]
    return (picked * (F.pad(tokens, (1, 0), value=1.0) != 0)).sum(1)
