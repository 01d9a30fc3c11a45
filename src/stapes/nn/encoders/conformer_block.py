"""The Conformer's block (Gulati et al., 2020).

The same code serves whole utterances and a stream's chunks: each module that mixes frames takes
what it remembers of earlier frames, and returns what it would remember of these too.

Shapes: B utterances, T frames, D width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.batch_norm import MaskedBatchNorm
from stapes.nn.convolution import as_frames, as_image
from stapes.nn.dropout import Dropout
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.feed_forward import FeedForward
from stapes.nn.self_attention import SelfAttention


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
        attention = settings.width, settings.heads, settings.dropout, settings.positions
        self.attention = SelfAttention(*attention) if settings.heads else None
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
