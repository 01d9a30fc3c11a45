"""w2v-BERT 2.0 (Seamless Communication, 2023): a Conformer on filterbanks, and any adapter.

Shapes: B utterances, S samples, T frames, D the width, H heads, E a head's width.
"""

import math
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.nn.attention import attend
from stapes.nn.layers import Dropout
from stapes.nn.padding import valid_frames
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.pretrained.wav2vec2 import VARIANCE_FLOOR, FeedForward, Linear
from stapes.pretrained.weights import PublishedWeights

FEATURES = FeatureSettings(bins=80, snip_edges=True, high_hz=0, scale=32768)  # as in Kaldi
STACKED = 2  # feature frames in each of the Conformer's


class Config(BaseModel):
    """Of config.json. The defaults are those of the published model."""

    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    conv_depthwise_kernel_size: int = 31
    left_max_position_embeddings: int = 64
    right_max_position_embeddings: int = 8
    layer_norm_eps: float = 1e-5
    add_adapter: bool = False
    num_adapter_layers: int = 1
    # Variants that are not supported.
    feature_projection_input_dim: Literal[160] = 160
    position_embeddings_type: Literal["relative_key"] = "relative_key"
    hidden_act: Literal["swish", "silu"] = "swish"
    adapter_act: Literal["relu"] = "relu"
    adapter_kernel_size: Literal[3] = 3
    adapter_stride: Literal[2] = 2
    use_intermediate_ffn_before_adapter: Literal[False] = False

    @property
    def adapter_layers(self) -> int:
        return self.num_adapter_layers if self.add_adapter else 0

    def new_norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.layer_norm_eps)


class SelfAttention(nn.Module):
    """Self-attention, by default with relative position keys (Shaw et al., 2018)."""

    def __init__(self, config: Config, has_positions: bool = True) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.linear_q, self.linear_k = Linear(width, width), Linear(width, width)
        self.linear_v, self.linear_out = Linear(width, width), Linear(width, width)
        if has_positions:
            count = config.left_max_position_embeddings + 1 + config.right_max_position_embeddings
            self.distance_embedding = nn.Embedding(count, width // self.heads)

    def forward(self, hidden: Tensor, valid: Tensor, distances: Tensor | None = None) -> Tensor:
        """`distances` (T, T) has the row of the embedding for each query and key."""
        queries, keys, values = (
            project(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in (self.linear_q, self.linear_k, self.linear_v)
        )
        mask = valid[:, None, None]
        if distances is not None:  # the few distinct distances are scored once, and then spread
            scores = queries @ self.distance_embedding.weight.T / math.sqrt(queries.size(3))
            bias = scores.gather(3, distances.expand(*scores.shape[:2], -1, -1))
            mask = bias.masked_fill(~mask, -math.inf)
        return self.linear_out(attend(queries, keys, values, mask))


class Convolution(nn.Module):
    """The Conformer's convolution module. It is causal, so no frame sees the padding."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.kernel = config.hidden_size, config.conv_depthwise_kernel_size
        self.layer_norm, self.depthwise_layer_norm = config.new_norm(), config.new_norm()
        self.pointwise_conv1 = nn.Conv1d(width, 2 * width, 1, bias=False)
        self.depthwise_conv = nn.Conv1d(width, width, self.kernel, groups=width, bias=False)
        self.pointwise_conv2 = nn.Conv1d(width, width, 1, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        gated = F.glu(self.pointwise_conv1(self.layer_norm(hidden).mT), 1)
        mixed = self.depthwise_conv(F.pad(gated, (self.kernel - 1, 0))).mT
        return self.pointwise_conv2(F.silu(self.depthwise_layer_norm(mixed)).mT).mT


class ConformerBlock(nn.Module):
    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__()
        sizes = config.hidden_size, config.intermediate_size
        self.ffn1_layer_norm, self.ffn1 = config.new_norm(), FeedForward(*sizes, nn.SiLU())
        self.self_attn_layer_norm, self.self_attn = config.new_norm(), SelfAttention(config)
        self.conv_module = Convolution(config)
        self.ffn2_layer_norm, self.ffn2 = config.new_norm(), FeedForward(*sizes, nn.SiLU())
        self.final_layer_norm, self.dropout = config.new_norm(), Dropout(dropout)

    def forward(self, hidden: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        hidden = hidden + self.dropout(self.ffn1(self.ffn1_layer_norm(hidden))) / 2
        attended = self.self_attn(self.self_attn_layer_norm(hidden), valid, distances)
        hidden = hidden + self.dropout(attended)
        hidden = hidden + self.dropout(self.conv_module(hidden))
        hidden = hidden + self.dropout(self.ffn2(self.ffn2_layer_norm(hidden))) / 2
        return self.final_layer_norm(hidden)


class AdapterLayer(nn.Module):
    """A Transformer layer that halves the frame rate (M-Adapter; Zhao et al., 2022)."""

    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__()
        width = config.hidden_size
        self.residual_layer_norm, self.self_attn_layer_norm = config.new_norm(), config.new_norm()
        self.residual_conv = nn.Conv1d(width, 2 * width, 3, stride=2, padding=1)
        self.self_attn_conv = nn.Conv1d(width, 2 * width, 3, stride=2, padding=1)
        self.self_attn = SelfAttention(config, has_positions=False)
        self.ffn_layer_norm = config.new_norm()
        self.ffn = FeedForward(width, config.intermediate_size, nn.ReLU())
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        valid = _valid(hidden, lengths)[:, :, None]  # the convolutions must see zeros past the end
        residual = F.glu(self.residual_conv((self.residual_layer_norm(hidden) * valid).mT), 1).mT
        hidden = F.glu(self.self_attn_conv((self.self_attn_layer_norm(hidden) * valid).mT), 1).mT
        lengths = (lengths + 1) // 2
        hidden = residual + self.dropout(self.self_attn(hidden, _valid(hidden, lengths)))
        return hidden + self.dropout(self.ffn(self.ffn_layer_norm(hidden))), lengths


def _valid(hidden: Tensor, lengths: Tensor) -> Tensor:
    """(B, T), false for padding. A softmax needs a key, even if there is no frame."""
    return valid_frames(lengths.clamp_min(1), hidden.size(1), hidden.device)


class W2vBert(PretrainedEncoder):
    """Its frames last 20 ms, and twice as long after each layer of an adapter."""

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        self.config = config = base.read(Config)
        self.fbank, inputs = Fbank(FEATURES), STACKED * FEATURES.bins
        self.layer_norm = nn.LayerNorm(inputs, config.layer_norm_eps)
        self.projection = Linear(inputs, config.hidden_size)
        self.layers = nn.ModuleList(
            ConformerBlock(config, settings.dropout) for _ in range(config.num_hidden_layers)
        )
        self.adapter = nn.ModuleList(
            AdapterLayer(config, settings.dropout) for _ in range(config.adapter_layers)
        )
        hop = STACKED * FEATURES.hop_samples
        self.set_up(config.hidden_size, hop * 2 ** len(self.adapter), stem_factor=hop)

    @classmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        stacked = (frames - 1) * 2 ** base.read(Config).adapter_layers + 1
        return FEATURES.frame_samples + (STACKED * stacked - 1) * FEATURES.hop_samples

    def output_lengths(self, lengths: Tensor) -> Tensor:
        reduction = 2 ** len(self.adapter)
        return (_feature_frames(lengths) // STACKED + reduction - 1) // reduction

    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(waveforms.device.type, enabled=False):
            rows = zip(waveforms, lengths.tolist(), strict=True)
            features = pad_sequence([self._features(row[:n]) for row, n in rows], batch_first=True)
        return self.projection(self.layer_norm(features)), _feature_frames(lengths) // STACKED

    def _features(self, waveform: Tensor) -> Tensor:
        """A waveform's filterbanks, normalised for each bin and stacked in pairs: (T, 160)."""
        features = self.fbank.piece(waveform, 0)
        if len(features) < STACKED:  # a frame of padding
            return features.new_zeros(1, STACKED * FEATURES.bins)
        variance, mean = torch.var_mean(features, 0)
        features = (features - mean) / (variance + VARIANCE_FLOOR).sqrt()
        return features[: len(features) // STACKED * STACKED].reshape(-1, STACKED * FEATURES.bins)

    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The mask (B, T), and the `distances` (T, T) of `SelfAttention`."""
        frames = torch.arange(hidden.size(1), device=hidden.device)
        left = self.config.left_max_position_embeddings
        offsets = (frames - frames[:, None]).clamp(-left, self.config.right_max_position_embeddings)
        return _valid(hidden, lengths), offsets + left

    def top_modules(self) -> list[nn.Module]:
        return list(self.adapter)

    def finish(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.adapter:
            hidden, lengths = layer(hidden, lengths)
        return hidden, lengths

    def load(self, weights: PublishedWeights) -> None:
        prefix = weights.prefix("wav2vec2_bert.")
        weights.load_into(self, lambda name: prefix + self.published_name(name))

    def published_name(self, name: str) -> str:
        """A weight's name in a checkpoint without a head."""
        if name.startswith("adapter."):
            return name.replace("adapter.", "adapter.layers.")
        return f"{'encoder' if name.startswith('layers.') else 'feature_projection'}.{name}"


def _feature_frames(samples: Tensor) -> Tensor:
    return ((samples - FEATURES.frame_samples) // FEATURES.hop_samples + 1).clamp_min(0)
