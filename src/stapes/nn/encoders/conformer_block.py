"""The Conformer's block (Gulati et al., 2020).

The same code serves whole utterances and a stream's chunks: each module that mixes frames takes
what it remembers of earlier frames, and returns what it would remember of these too.

Shapes: B utterances, T frames, P earlier frames, D width, H heads, E a head's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import angles, attend, rotate, sinusoids
from stapes.nn.batch_norm import MaskedBatchNorm
from stapes.nn.convolution import as_frames, as_image
from stapes.nn.dropout import Dropout
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.feed_forward import FeedForward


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
    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        rotary = settings.positions == "rotary"
        self.scores = RotaryScores() if rotary else WenetScores(width, self.heads)
        self.merge = nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(
        self, hidden: Tensor, visible: Tensor, offset: int, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`past` holds keys and values, (B, H, P, 2, E)."""
        projected = self.project(self.norm(hidden)).unflatten(2, (3, self.heads, -1))
        queries, seen = projected.permute(0, 3, 1, 2, 4).split([1, 2], 3)
        if past is not None:
            seen, offset = torch.cat([past, seen], 2), offset - past.size(2)
        keys, values = seen.unbind(3)
        mixed = self.scores(queries.squeeze(3), keys, values, visible, offset)
        return self.dropout(self.merge(mixed)), seen


class FrameNorm(nn.LayerNorm):
    """Layer norm, called like a masked batch norm."""

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return F.layer_norm(hidden, self.normalized_shape, self.weight, self.bias, self.eps)


class Convolution(nn.Module):
    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()
        width, kernel = settings.width, settings.kernel
        self.remembered = kernel - 1 if settings.causal else 0
        padding = (0 if settings.causal else kernel // 2, 0)
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (kernel, 1), padding=padding, groups=width)
        by_batch = settings.convolution_norm == "batch"
        self.inner_norm = MaskedBatchNorm(width) if by_batch else FrameNorm(width)
        self.contract = nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, hidden: Tensor, valid: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """`past` is (B, kernel - 1, D) if the convolution is causal."""
        gated = F.glu(self.expand(self.norm(hidden)))
        gated = gated * valid[:, :, None].to(gated.dtype)
        if self.remembered > 0:
            if past is None:
                past = gated.new_zeros(gated.size(0), self.remembered, gated.size(2))
            gated = torch.cat([past, gated], 1)
        mixed = F.silu(self.inner_norm(as_frames(self.depthwise(as_image(gated))), valid))
        return self.dropout(self.contract(mixed)), gated[:, gated.size(1) - self.remembered :]


class Block(nn.Module):
    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()

        def feed_forward() -> FeedForward:
            return FeedForward(settings.width, settings.feed_forward, nn.SiLU(), settings.dropout)

        self.share = 0.5 if settings.macaron else 1.0
        self.macaron = feed_forward() if settings.macaron else None
        self.attention = SelfAttention(settings) if settings.heads else None
        self.convolution = Convolution(settings)
        self.feed_forward = feed_forward()
        self.norm = nn.LayerNorm(settings.width)

    def forward(
        self,
        hidden: Tensor,
        valid: Tensor,
        visible: Tensor,
        offset: int = 0,
        attended: Tensor | None = None,
        convolved: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output (B, T, D), and what the attention and the convolution remember."""
        if self.macaron is not None:
            hidden = torch.add(hidden, self.macaron(hidden), alpha=self.share)
        seen = hidden.new_zeros(1, 0, 0, 2, 0)
        if self.attention is not None:
            branch, seen = self.attention(hidden, visible, offset, attended)
            hidden = hidden + branch
        branch, tail = self.convolution(hidden, valid, convolved)
        hidden = hidden + branch
        return self.norm(torch.add(hidden, self.feed_forward(hidden), alpha=self.share)), seen, tail
