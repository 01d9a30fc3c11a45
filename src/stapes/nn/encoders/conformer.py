"""The Conformer encoder, for whole utterances and for chunks (Zhang et al., 2020).

Shapes: B utterances, T frames, D width, H heads, E a head's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.attention import visible_frames
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import ConformerSettings
from stapes.nn.encoders.conformer_block import Block
from stapes.nn.encoders.subsampling import Subsampling
from stapes.nn.feed_forward import FeedForward
from stapes.nn.padding import valid_frames
from stapes.nn.self_attention import SelfAttention


class ConformerEncoder(Encoder):
    def __init__(self, bins: int, settings: ConformerSettings) -> None:
        super().__init__()
        self.width, self.factor = settings.width, settings.subsampling
        self.light, self.largest_chunk = settings.front_end == "light", settings.largest_chunk
        self.reach, self.lead = 2 * self.factor - 1, (self.factor - 1) * self.light
        self.subsampling = Subsampling(bins, settings)
        self.norm = nn.LayerNorm(settings.width)  # after the light front end, or else last of all
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        return self.levels(features, lengths, chunk, left_chunks)[-1]

    def levels(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> list[tuple[Tensor, Tensor]]:
        after = max(self.lead, self.reach - self.lead - features.size(1))
        hidden = self._enter(F.pad(features, (0, 0, self.lead, after)))
        lengths = self.output_lengths(lengths)
        if self.training and self.largest_chunk > 0:
            chunk = self._draw_chunk(int(lengths.max()))
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        visible = visible_frames(valid, chunk, left_chunks)
        levels: list[tuple[Tensor, Tensor]] = []
        for block in self.blocks:
            hidden = block(hidden, valid, visible)[0]
            levels.append((hidden, lengths))
        levels[-1] = self._leave(hidden), lengths
        return levels

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The caches are laid out as WeNet's: (layers, H, frames, 2E) for attention, with keys
        before values, and (layers, 1, D, kernel - 1) for the convolutions."""
        hidden = self._enter(features)
        valid = torch.ones(1, hidden.size(1), dtype=torch.bool, device=hidden.device)
        everything = valid[:, None, None, :1]
        attended: list[Tensor] = []
        convolved: list[Tensor] = []
        for at, block in enumerate(self.blocks):
            hidden, seen, tail = block(
                hidden,
                valid,
                everything,
                offset,
                cache[at, None].unflatten(3, (2, -1)) if cache.numel() > 0 else None,
                other_cache[at].mT if other_cache.numel() > 0 else None,
            )
            attended.append(seen[:, :, max(seen.size(2) - keep, 0) if keep >= 0 else 0 :])
            convolved.append(tail.mT)
        return self._leave(hidden), torch.cat(attended).flatten(3), torch.stack(convolved)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return ((lengths + 2 * self.lead - self.reach) // self.factor + 1).clamp_min(1)

    def compilable(self) -> list[nn.Module]:
        """Those alike are compiled only once. A convolution would be, anew, for every shape."""
        return [part for part in self.modules() if isinstance(part, FeedForward | SelfAttention)]

    def _enter(self, features: Tensor) -> Tensor:
        # The residual stream stays in the weights' precision; only the branches are autocast.
        hidden = self.subsampling(features).to(self.norm.weight.dtype)
        return self.norm(hidden) if self.light else hidden * self.width**0.5

    def _leave(self, hidden: Tensor) -> Tensor:
        return hidden if self.light else self.norm(hidden)

    def _draw_chunk(self, frames: int) -> int:
        """U2's rule, where 0 is the whole utterance."""
        drawn = int(torch.randint(1, max(frames, 2), [1]))
        return 0 if drawn > frames // 2 else drawn % self.largest_chunk + 1
