"""The Conformer (Gulati et al., 2020), with U2's dynamic chunks (Zhang et al., 2020).

The same code serves whole utterances and streaming: the attention and the convolution each take a
cache of earlier frames, and return it updated.

Shapes: B utterances, T frames, D width, H heads, E a head's width.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import SelfAttention, visible_frames
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.encoders.subsampling import Subsampling
from stapes.nn.layers import Dropout, FeedForward, MaskedBatchNorm, as_frames, as_image
from stapes.nn.padding import valid_frames


class FrameNorm(nn.LayerNorm):
    """Layer norm, called like a masked batch norm."""

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return F.layer_norm(hidden, self.normalized_shape, self.weight, self.bias, self.eps)


class Convolution(nn.Module):
    """The convolution module: pointwise, GLU, depthwise, normalisation, Swish and pointwise."""

    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()
        width, kernel = settings.width, settings.kernel
        self.cache_frames = kernel - 1 if settings.causal else 0
        padding = (0 if settings.causal else kernel // 2, 0)
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (kernel, 1), padding=padding, groups=width)
        by_batch = settings.convolution_norm == "batch"
        self.inner_norm = MaskedBatchNorm(width) if by_batch else FrameNorm(width)
        self.contract = nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, hidden: Tensor, valid: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Map (B, T, D) to (B, T, D) and the next cache.

        If the convolution is causal, `past` is its previous inputs (B, kernel - 1, D), or None at
        the start. Otherwise the cache is empty.
        """
        gated = F.glu(self.expand(self.norm(hidden)))
        gated = gated * valid[:, :, None].to(gated.dtype)
        if self.cache_frames > 0:
            if past is None:
                past = gated.new_zeros(gated.size(0), self.cache_frames, gated.size(2))
            gated = torch.cat([past, gated], 1)
        convolved = F.silu(self.inner_norm(as_frames(self.depthwise(as_image(gated))), valid))
        return self.dropout(self.contract(convolved)), gated[:, gated.size(1) - self.cache_frames :]


class Block(nn.Module):
    """A Conformer block: feed-forward, self-attention, convolution, feed-forward, layer norm."""

    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()

        def feed_forward() -> FeedForward:
            return FeedForward(settings.width, settings.feed_forward, nn.SiLU(), settings.dropout)

        self.feed_forward_scale = 0.5 if settings.macaron else 1.0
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
        attention_cache: Tensor | None = None,
        conv_cache: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output (B, T, D), and the attention's and the convolution's next caches."""
        if self.macaron is not None:
            hidden = torch.add(hidden, self.macaron(hidden), alpha=self.feed_forward_scale)
        keys_values = hidden.new_zeros(1, 0, 0, 2, 0)
        if self.attention is not None:
            branch, keys_values = self.attention(hidden, visible, offset, attention_cache)
            hidden = hidden + branch
        branch, next_conv_cache = self.convolution(hidden, valid, conv_cache)
        hidden = hidden + branch
        return (
            self.norm(torch.add(hidden, self.feed_forward(hidden), alpha=self.feed_forward_scale)),
            keys_values,
            next_conv_cache,
        )


class ConformerEncoder(Encoder):
    """Convolutional subsampling, then a stack of Conformer blocks."""

    def __init__(self, bins: int, settings: ConformerSettings) -> None:
        super().__init__()
        self.width, self.factor = settings.width, settings.subsampling
        self.light, self.largest_chunk = settings.front_end == "light", settings.largest_chunk
        self.heads, self.kernel = settings.heads, settings.kernel
        self.receptive_field = 2 * self.factor - 1
        self.left_padding = self.factor - 1 if self.light else 0
        self.subsampling = Subsampling(bins, settings)
        self.norm = nn.LayerNorm(settings.width)  # after `light` subsampling, or after the blocks
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        return self.layer_outputs(features, lengths, chunk, left_chunks)[-1]

    def layer_outputs(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> list[tuple[Tensor, Tensor]]:
        right_padding = max(
            self.left_padding, self.receptive_field - self.left_padding - features.size(1)
        )
        hidden = self._embed(F.pad(features, (0, 0, self.left_padding, right_padding)))
        lengths = self.output_lengths(lengths)
        if self.training and self.largest_chunk > 0:
            chunk = self._draw_chunk(int(lengths.max()))
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        visible = visible_frames(valid, chunk, left_chunks)
        layer_outputs: list[tuple[Tensor, Tensor]] = []
        for block in self.blocks:
            hidden = block(hidden, valid, visible)[0]
            layer_outputs.append((hidden, lengths))
        layer_outputs[-1] = self._final_norm(hidden), lengths
        return layer_outputs

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode one chunk, with the caches in WeNet's layout.

        `cache` is the attention's, (layers, H, frames, 2E), with keys before values. `other_cache`
        is the convolutions', (layers, 1, D, kernel - 1).
        """
        hidden = self._embed(features)
        valid = torch.ones(1, hidden.size(1), dtype=torch.bool, device=hidden.device)
        # A GPU's attention cannot broadcast a mask over the keys.
        keys = hidden.size(1) + (cache.size(2) if cache.numel() > 0 else 0)
        all_visible = torch.ones(1, 1, 1, keys, dtype=torch.bool, device=hidden.device)
        attention_caches: list[Tensor] = []
        conv_caches: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            hidden, keys_values, conv_cache = block(
                hidden,
                valid,
                all_visible,
                offset,
                cache[index, None].unflatten(3, (2, -1)) if cache.numel() > 0 else None,
                other_cache[index].mT if other_cache.numel() > 0 else None,
            )
            first_kept = max(keys_values.size(2) - keep, 0) if keep >= 0 else 0
            attention_caches.append(keys_values[:, :, first_kept:])
            conv_caches.append(conv_cache.mT)
        return (
            self._final_norm(hidden),
            torch.cat(attention_caches).flatten(3),
            torch.stack(conv_caches),
        )

    def cache_sizes(self, keep: int) -> list[int]:
        """Each block's keys and values, and then the inputs of its convolution."""
        frames = (2 * keep if self.heads else 0, self.kernel - 1)
        return [count * self.width for _ in self.blocks for count in frames]

    def step_streams(
        self, features: Tensor, offsets: Tensor, keep: int, caches: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, caches = self._embed(features), [*caches]
        frames = hidden.size(1)
        valid = torch.ones(1, frames, dtype=torch.bool)
        visible = (torch.arange(keep + frames) >= keep - offsets[:, None])[:, None, None]
        first_queries = cast(int, offsets[:, None])  # `angles` takes one for each stream too
        for index, block in enumerate(self.blocks):
            keys, inputs = caches[2 * index : 2 * index + 2]
            past = keys.unflatten(1, (self.heads, keep, 2, -1)) if keys.size(1) else None
            before = inputs.unflatten(1, (-1, self.width)) if inputs.size(1) else None
            hidden, past, before = block(hidden, valid, visible, first_queries, past, before)
            if keys.size(1):
                caches[2 * index] = past[:, :, frames:].flatten(1)
            caches[2 * index + 1] = before.flatten(1)
        return self._final_norm(hidden), caches

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (
            (lengths + 2 * self.left_padding - self.receptive_field) // self.factor + 1
        ).clamp_min(1)

    def layer_stack(self) -> list[nn.Module]:
        front_end = [self.subsampling, self.norm] if self.light else [self.subsampling]
        return [nn.ModuleList(front_end), *self.blocks]

    def compilable(self) -> list[nn.Module]:
        """Leave out the convolutions, which recompile for every shape. Equal modules share code."""
        return [part for part in self.modules() if isinstance(part, FeedForward | SelfAttention)]

    def _embed(self, features: Tensor) -> Tensor:
        # The residual stream stays in the weights' precision; only the branches are autocast.
        hidden = self.subsampling(features).to(self.norm.weight.dtype)
        return self.norm(hidden) if self.light else hidden * self.width**0.5

    def _final_norm(self, hidden: Tensor) -> Tensor:
        return hidden if self.light else self.norm(hidden)

    def _draw_chunk(self, frames: int) -> int:
        """Draw a chunk size by U2's rule. About half the time it is 0, for full context."""
        drawn = int(torch.randint(1, max(frames, 2), [1]))
        return 0 if drawn > frames // 2 else drawn % self.largest_chunk + 1
