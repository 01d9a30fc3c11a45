"""Self-attention that can go on from the keys and values of earlier positions.

Shapes: B sequences, P earlier positions, H heads, E a head's width.
"""

import torch
from torch import Tensor, nn

from stapes.nn.attention import angles, attend, rotate, sinusoids
from stapes.nn.dropout import Dropout


class PlainScores(nn.Module):
    """For inputs that hold their own positions."""

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        return attend(queries, keys, values, visible)


class RotaryScores(nn.Module):
    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        # Only distances matter, so counting from 0 keeps a long stream's angles precise.
        turns = angles(0, keys.size(2), keys.size(3), keys.device)
        cos, sin = turns.cos().to(keys.dtype), turns.sin().to(keys.dtype)
        own = keys.size(2) - queries.size(2)
        return attend(
            rotate(queries, cos[own:], sin[own:]), rotate(keys, cos, sin), values, visible
        )


class WenetScores(nn.Module):
    """((q + u)·k + (q + v)·Wp) / √E, where p is the sinusoid of the key's position."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width = width
        self.project = nn.Linear(width, width, bias=False)
        biases = [nn.init.xavier_uniform_(torch.empty(heads, width // heads)) for _ in "uv"]
        self.u, self.v = (nn.Parameter(bias.flatten()) for bias in biases)

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        _, heads, count, each = keys.shape
        places = self.project(sinusoids(first_key, count, self.width, keys.device))
        u, v = (
            self.u.view(heads, 1, each).to(keys.dtype),
            self.v.view(heads, 1, each).to(keys.dtype),
        )
        by_place = (queries + v) @ places.view(count, heads, each).permute(1, 2, 0) * each**-0.5
        return attend(queries + u, keys, values, by_place.masked_fill(~visible, float("-inf")))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, positions: str = "rotary") -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.scores: nn.Module = RotaryScores() if positions == "rotary" else PlainScores()
        if positions == "wenet":
            self.scores = WenetScores(width, heads)
        self.merge = nn.Linear(width, width)
        self.dropout = Dropout(dropout)

    def forward(
        self, hidden: Tensor, visible: Tensor, offset: int, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`past` holds keys and values, (B, H, P, 2, E)."""
        projected = self.project(self.norm(hidden)).unflatten(2, (3, self.heads, -1))
        queries, seen = projected.permute(0, 3, 1, 2, 4).split([1, 2], 3)
        if past is not None:
            seen, offset = torch.cat([past.to(seen.dtype), seen], 2), offset - past.size(2)
        keys, values = seen.unbind(3)
        mixed = self.scores(queries.squeeze(3), keys, values, visible, offset)
        return self.dropout(self.merge(mixed)), seen
