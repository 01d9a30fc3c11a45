"""WavLM (Chen et al., 2022): wav2vec 2.0's network, with a gated relative position bias.

Shapes: B utterances, T frames, D the width, H heads.
"""

import math

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.wav2vec2 import Config, SelfAttention, Wav2Vec2


class _Buckets(BaseModel):
    """Of config.json."""

    num_buckets: int = 320
    max_bucket_distance: int = 800


class GatedAttention(SelfAttention):
    """Self-attention in which each frame scales the position bias that all the layers share."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.gru_rel_pos_linear = nn.Linear(config.hidden_size // self.heads, 8)
        self.gru_rel_pos_const = nn.Parameter(torch.ones(1, self.heads, 1, 1))

    def forward(self, hidden: Tensor, mask: Tensor, /, *positions: Tensor) -> Tensor:
        """`mask` (B, 1, 1, T) is false for padding, and `positions` holds the bias (H, T, T)."""
        gates = self.gru_rel_pos_linear(self.by_head(hidden)).unflatten(3, (2, 4)).sum(4).sigmoid()
        update, reset = gates[..., :1], gates[..., 1:]  # each (B, H, T, 1)
        bias = (2 + update * (reset * self.gru_rel_pos_const - 1)) * positions[0]
        return super().forward(hidden, bias.masked_fill(~mask, -math.inf))


class WavLM(Wav2Vec2):
    """Its table of biases counts as a part of the stem, and so does not train."""

    attention_class = GatedAttention

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        self.buckets, heads = base.read(_Buckets), base.read(Config).num_attention_heads
        self.rel_attn_embed = nn.Embedding(self.buckets.num_buckets, heads).requires_grad_(False)

    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        frames = torch.arange(hidden.size(1), device=hidden.device)
        bias = self.rel_attn_embed(self._bucket_of(frames - frames[:, None])).permute(2, 0, 1)
        return (*super().layer_arguments(hidden, lengths), bias)

    def _bucket_of(self, offsets: Tensor) -> Tensor:
        """T5's buckets of a key's offset from its query: exact nearby, and then logarithmic."""
        each_side = self.buckets.num_buckets // 2
        exact, distances = each_side // 2, offsets.abs()
        reach = math.log(self.buckets.max_bucket_distance / exact)
        share = (distances.clamp_min(exact) / exact).log() / reach
        far = (exact + share * (each_side - exact)).long().clamp_max(each_side - 1)
        return torch.where(distances < exact, distances, far) + each_side * (offsets > 0)

    def published_name(self, name: str) -> str:
        if name.startswith("rel_attn_embed."):
            name = f"layers.0.attention.{name}"
        return super().published_name(name)
