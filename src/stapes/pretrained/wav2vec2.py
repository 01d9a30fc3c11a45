"""wav2vec 2.0 (Baevski et al., 2020), and HuBERT (Hsu et al., 2021), which has the same network.

Shapes: B utterances, S samples, T frames, C the convolutions' channels, D the width, H heads.
"""

from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.losses.matmul import linear
from stapes.nn.attention import self_attend
from stapes.nn.layers import Dropout
from stapes.nn.padding import valid_frames
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.pretrained.weights import PublishedWeights

VARIANCE_FLOOR = 1e-7  # of the waveform's normalisation


class Config(BaseModel):
    """Of config.json. The defaults are those of the base size."""

    conv_dim: list[int] = [512] * 7
    conv_kernel: list[int] = [10, 3, 3, 3, 3, 2, 2]
    conv_stride: list[int] = [5, 2, 2, 2, 2, 2, 2]
    conv_bias: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_proj_layer_norm: bool = True
    num_conv_pos_embeddings: int = 128
    num_conv_pos_embedding_groups: int = 16
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    do_stable_layer_norm: bool = False  # pre-norm layers
    layer_norm_eps: float = 1e-5
    # Variants that are not supported.
    feat_extract_activation: Literal["gelu"] = "gelu"
    hidden_act: Literal["gelu"] = "gelu"
    conv_pos_batch_norm: Literal[False] = False
    add_adapter: Literal[False] = False
    adapter_attn_dim: None = None


class _Preprocessing(BaseModel):
    do_normalize: bool = True
    sampling_rate: Literal[16000] = 16000


class Linear(nn.Linear):
    """A linear layer with a bias, on the fastest matrix product."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class ConvLayer(nn.Module):
    """One of the convolutions that turn samples into frames."""

    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        inputs, channels = [1, *config.conv_dim][index : index + 2]
        kernel, stride = config.conv_kernel[index], config.conv_stride[index]
        self.conv = nn.Conv1d(inputs, channels, kernel, stride, bias=config.conv_bias)
        self.layer_norm: nn.Module = nn.Identity()
        if config.feat_extract_norm == "layer":
            self.layer_norm = nn.LayerNorm(channels)
        elif index == 0:  # each channel is normalised over time
            self.layer_norm = nn.GroupNorm(channels, channels)

    def forward(self, signal: Tensor) -> Tensor:
        """From (1, channels, length) to the same layout."""
        signal = self.conv(signal)
        if isinstance(self.layer_norm, nn.LayerNorm):
            return F.gelu(self.layer_norm(signal.mT).mT)
        return F.gelu(self.layer_norm(signal))


class SelfAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.q_proj, self.k_proj = Linear(width, width), Linear(width, width)
        self.v_proj, self.out_proj = Linear(width, width), Linear(width, width)

    def forward(self, hidden: Tensor, mask: Tensor, /, *positions: Tensor) -> Tensor:
        """`mask` is as `attend` takes it. Only a subclass has `positions`."""
        queries, keys, values = (
            self.by_head(project(hidden)) for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.out_proj(self_attend(queries, keys, values, mask))

    def by_head(self, hidden: Tensor) -> Tensor:
        """From (B, T, D) to (B, H, T, D / H)."""
        return hidden.unflatten(2, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int, activation: nn.Module) -> None:
        super().__init__()
        self.intermediate_dense, self.output_dense = Linear(width, inner), Linear(inner, width)
        self.activation = activation

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output_dense(self.activation(self.intermediate_dense(hidden)))


class Layer(nn.Module):
    """A Transformer layer: post-norm in the base sizes, and pre-norm in most larger ones."""

    def __init__(self, config: Config, attention: SelfAttention, dropout: float) -> None:
        super().__init__()
        width, self.is_pre_norm = config.hidden_size, config.do_stable_layer_norm
        self.attention = attention
        self.layer_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.feed_forward = FeedForward(width, config.intermediate_size, nn.GELU())
        self.final_layer_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, *arguments: Tensor) -> Tensor:
        if self.is_pre_norm:
            hidden = hidden + self.dropout(self.attention(self.layer_norm(hidden), *arguments))
            return hidden + self.dropout(self.feed_forward(self.final_layer_norm(hidden)))
        hidden = self.layer_norm(hidden + self.dropout(self.attention(hidden, *arguments)))
        return self.final_layer_norm(hidden + self.dropout(self.feed_forward(hidden)))


class Wav2Vec2(PretrainedEncoder):
    """Convolutions on the waveform, a convolution that stands for positions, and a Transformer."""

    attention_class = SelfAttention

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        config, self.model_type = base.read(Config), base.model_type
        self.normalises = base.read_preprocessing(_Preprocessing).do_normalize
        channels, width, eps = config.conv_dim[-1], config.hidden_size, config.layer_norm_eps
        self.windows = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        self.shortest = self.fewest_samples(base, 1)
        self.is_pre_norm = config.do_stable_layer_norm

        self.conv_layers = nn.Sequential(*(ConvLayer(config, n) for n in range(len(self.windows))))
        self.feature_projection = nn.Sequential()
        if config.feat_proj_layer_norm:
            self.feature_projection.add_module("layer_norm", nn.LayerNorm(channels, eps))
        self.feature_projection.add_module("projection", Linear(channels, width))
        kernel, groups = config.num_conv_pos_embeddings, config.num_conv_pos_embedding_groups
        self.pos_conv = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=groups)
        self.layer_norm = nn.LayerNorm(width, eps)  # after pre-norm layers, or before post-norm
        self.layers = nn.ModuleList(
            Layer(config, self.attention_class(config), settings.dropout)
            for _ in range(config.num_hidden_layers)
        )
        self.set_up(width, factor=self.fewest_samples(base, 2) - self.shortest)

    @classmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        config = base.read(Config)
        for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
            frames = (frames - 1) * stride + kernel
        return frames

    def output_lengths(self, lengths: Tensor) -> Tensor:
        for kernel, stride in self.windows:
            lengths = ((lengths - kernel) // stride + 1).clamp_min(0)
        return lengths

    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # One utterance at a time, since group norm over padding would make an utterance's output
        # depend on its batch. The convolutions' large activations then stay small, too.
        each = (self._frames(row[:n]) for row, n in zip(waveforms, lengths.tolist(), strict=True))
        hidden = pad_sequence(list(each), batch_first=True)  # zeros, as the convolution pads with
        return self.with_positions(hidden), self.output_lengths(lengths)

    def with_positions(self, hidden: Tensor) -> Tensor:
        """The end of the stem, on frames (B, T, D)."""
        positions = self.pos_conv(hidden.mT).mT[:, : hidden.size(1)]  # an even kernel adds a frame
        hidden = hidden + F.gelu(positions)
        return hidden if self.is_pre_norm else self.layer_norm(hidden)

    def _frames(self, waveform: Tensor) -> Tensor:
        """The frames (T, D) of one waveform (S,). One that is too short gets a frame of padding."""
        waveform = F.pad(waveform, (0, max(0, self.shortest - len(waveform))))
        if self.normalises:
            waveform = F.layer_norm(waveform, waveform.shape, eps=VARIANCE_FLOOR)
        return self.feature_projection(self.conv_layers(waveform[None, None])[0].T)

    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """The attention mask (B, 1, 1, T). A softmax needs a key, even if there is no frame."""
        return (valid_frames(lengths.clamp_min(1), hidden.size(1), hidden.device)[:, None, None],)

    def top_modules(self) -> list[nn.Module]:
        return [self.layer_norm] if self.is_pre_norm else []

    def load(self, weights: PublishedWeights) -> None:
        """Any head's weights are left, and so is `masked_spec_embed`: masked frames are zeros."""
        prefix = weights.prefix(f"{self.model_type}.")
        conv = f"{prefix}encoder.pos_conv_embed.conv."
        names = ("weight_g", "weight_v")
        if f"{conv}weight_g" not in weights:
            names = ("parametrizations.weight.original0", "parametrizations.weight.original1")
        # The positional convolution never trains, so its weight norm is multiplied out.
        gain, direction = (weights.required(conv + name).double() for name in names)
        weight = gain * direction / torch.linalg.vector_norm(direction, dim=(0, 1), keepdim=True)
        weights.load_into(
            self, lambda name: prefix + self.published_name(name), {f"{conv}weight": weight}
        )

    def published_name(self, name: str) -> str:
        """A weight's name in a checkpoint without a head."""
        if name.startswith("conv_layers."):
            return f"feature_extractor.{name}"
        if name.startswith("feature_projection."):
            return name
        return "encoder." + name.replace("pos_conv.", "pos_conv_embed.conv.")
