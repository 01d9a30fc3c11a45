"""Parakeet's encoder: NeMo's log-mel features, and a FastConformer (Rekesh et al., 2023).

Parameters have the names that transformers gives them. No work is spent on padding: the stem takes
one utterance at a time, and a layer packs the real frames of its batch into one matrix.

Shapes: B utterances, S samples, F feature frames, M mel bins, T encoder frames, N real frames in
the batch, D the encoder's width, H attention heads.
"""

import math
from typing import Literal

import torch
from pydantic import BaseModel, Field, ValidationInfo, field_validator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.mel_scale import slaney_filters
from stapes.nn.layers import Dropout
from stapes.nn.padding import packed, real_frames, unpacked
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.encoder import SAMPLE_RATE, PretrainedEncoder
from stapes.pretrained.linear import Linear, Pointwise
from stapes.pretrained.weights import PublishedWeights

POWER_GUARD, DEVIATION_GUARD = 2**-24, 1e-5  # added before the logarithm, and before dividing


class FeatureConfig(BaseModel):
    """Of the feature extractor's configuration. The defaults are transformers'."""

    sampling_rate: Literal[16000] = 16000
    hop_length: int = 160
    n_fft: int = 512
    win_length: int = 400
    preemphasis: float | None = 0.97


class EncoderConfig(BaseModel):
    """Of `encoder_config` in config.json. The defaults are transformers'."""

    num_mel_bins: int = 80
    subsampling_factor: Literal[2, 4, 8, 16] = 8
    subsampling_conv_channels: int = 256
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    subsampler_hidden_act: Literal["relu"] = "relu"
    scale_input: bool = True
    num_hidden_layers: int = 24
    hidden_size: int = Field(1024, multiple_of=2)
    intermediate_size: int = 4096
    hidden_act: Literal["silu", "swish"] = "silu"
    num_attention_heads: int = 8
    num_key_value_heads: int | None = None
    attention_bias: bool = True  # the feed-forward modules follow it too
    conv_kernel_size: int = 9
    convolution_bias: bool = True

    @field_validator("num_key_value_heads")
    @classmethod
    def _check_heads(cls, heads: int | None, info: ValidationInfo) -> int | None:
        if heads not in (None, info.data.get("num_attention_heads")):
            raise ValueError("it must equal num_attention_heads")
        return heads


class _ModelConfig(BaseModel):
    encoder_config: EncoderConfig


class _ProcessorConfig(BaseModel):
    feature_extractor: FeatureConfig


def _feature_config(base: Base) -> FeatureConfig:
    if "preprocessor_config.json" in base.files:  # where transformers 4 saved it
        return base.read(FeatureConfig, "preprocessor_config.json")
    return base.read(_ProcessorConfig, "processor_config.json").feature_extractor


class LogMel(nn.Module):
    """NeMo's features, normalised for each bin over the utterance."""

    window: Tensor
    filters: Tensor  # (FFT bins, M)

    def __init__(self, config: FeatureConfig, bins: int) -> None:
        super().__init__()
        self.hop, self.fft_size = config.hop_length, config.n_fft
        self.preemphasis = config.preemphasis or 0.0
        filters = slaney_filters(SAMPLE_RATE, config.n_fft, bins, 0, SAMPLE_RATE / 2)
        window = torch.hann_window(config.win_length, periodic=False)
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)
        self.register_buffer("window", window, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """Map (S,) to (F, M). F is S // hop, and at least 1."""
        with torch.autocast(waveform.device.type, enabled=False):
            samples = F.pad(waveform.float(), (1, max(0, self.hop - len(waveform))))
            samples = samples[1:] - self.preemphasis * samples[:-1]
            spectrum = torch.stft(
                *(samples, self.fft_size, self.hop, len(self.window), self.window),
                pad_mode="constant",
                return_complex=True,
            ).T[: len(samples) // self.hop]
            power = spectrum.real.square() + spectrum.imag.square()
            features = (power @ self.filters + POWER_GUARD).log()
            centred = features - features.mean(0)
            deviation = (centred.square().sum(0) / max(1, len(features) - 1)).sqrt()
            return centred / (deviation + DEVIATION_GUARD)


class Subsampling(nn.Module):
    """Convolutions that halve time and frequency. All but the first are depthwise-separable."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        channels, factor = config.subsampling_conv_channels, config.subsampling_factor
        self.layers = nn.Sequential(nn.Conv2d(1, channels, 3, 2, 1), nn.ReLU(inplace=True))
        for _ in range(int(math.log2(factor)) - 1):
            self.layers.append(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels))
            self.layers.append(nn.Conv2d(channels, channels, 1))
            self.layers.append(nn.ReLU(inplace=True))
        self.linear = Linear(channels * (config.num_mel_bins // factor), config.hidden_size)

    def forward(self, features: Tensor) -> Tensor:
        """Map one utterance's (F, M) to (T, channels × bins), which is `linear`'s input."""
        # With the channels last in memory, the convolutions reorder nothing.
        image = features.unsqueeze(0).unsqueeze(3).permute(0, 3, 1, 2)
        return self.layers(image)[0].transpose(0, 1).flatten(1)


class FeedForward(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.linear1 = Linear(config.hidden_size, config.intermediate_size, config.attention_bias)
        self.linear2 = Linear(config.intermediate_size, config.hidden_size, config.attention_bias)

    def forward(self, frames: Tensor) -> Tensor:
        return self.linear2(F.silu(self.linear1(frames), inplace=not torch.is_grad_enabled()))


class RelativeAttention(nn.Module):
    """Transformer-XL's self-attention: a score is (q + u)·k + (q + v)·r, for r of the distance."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            Linear(width, width, config.attention_bias) for _ in range(4)
        )
        self.relative_k_proj = Linear(width, width, bias=False)
        self.bias_u = nn.Parameter(torch.zeros(self.heads, width // self.heads))
        self.bias_v = nn.Parameter(torch.zeros(self.heads, width // self.heads))

    def forward(self, frames: Tensor, places: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        """Map (N, D) to (N, D). The other arguments are as `layer_arguments` gives them."""
        query, key, value = (
            self._by_head(unpacked(project(frames), places, valid))
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        relative = self._by_head(self.relative_k_proj(distances))  # (H, 2T - 1, D / H)
        by_content, by_distance = (
            query + bias[:, None].to(query.dtype) for bias in (self.bias_u, self.bias_v)
        )
        scores = torch.einsum("bhtd,hrd->bhtr", by_distance * query.size(3) ** -0.5, relative)
        times = torch.arange(valid.size(1), device=valid.device)
        distance_of = times[:, None] - times + valid.size(1) - 1  # (T, T), as rows of `distances`
        scores = scores.gather(3, distance_of.expand(*scores.shape[:2], -1, -1))
        scores = scores.masked_fill(~valid[:, None, None], -math.inf)
        attended = F.scaled_dot_product_attention(by_content, key, value, scores)
        return self.o_proj(packed(attended.transpose(1, 2).flatten(2), places))

    def _by_head(self, frames: Tensor) -> Tensor:
        """From (..., T, D) to (..., H, T, D / H)."""
        return frames.unflatten(-1, (self.heads, -1)).transpose(-3, -2)


class FrozenBatchNorm(nn.Module):
    """Batch norm that keeps its published statistics, in training too. Its scale and shift train.

    Fine-tuning's batches are too small to estimate them. So no utterance depends on its batch.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, frames: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(frames.flatten(0, -2), *statistics, self.weight, self.bias).view_as(
            frames
        )


class Convolution(nn.Module):
    """The Conformer's convolution module."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, kernel, bias = config.hidden_size, config.conv_kernel_size, config.convolution_bias
        self.pointwise_conv1 = Pointwise(width, 2 * width, bias)
        self.depthwise_conv = nn.Conv1d(width, width, kernel, groups=width, bias=bias)
        self.norm = FrozenBatchNorm(width)
        self.pointwise_conv2 = Pointwise(width, width, bias)

    def forward(self, frames: Tensor, places: Tensor, valid: Tensor) -> Tensor:
        gated = unpacked(F.glu(self.pointwise_conv1(frames)), places, valid)
        # As an image one row high, the batch can stay in its layout, with the channels last.
        image, kernel = gated.unsqueeze(1).permute(0, 3, 1, 2), self.depthwise_conv.weight
        mixed = F.conv2d(
            *(image, kernel.unsqueeze(2), self.depthwise_conv.bias),
            padding=(0, kernel.size(2) // 2),
            groups=len(kernel),
        )
        return self.pointwise_conv2(F.silu(self.norm(packed(mixed[:, :, 0].mT, places))))


class ConformerBlock(nn.Module):
    """Attention and convolution, between two feed-forward modules of half weight."""

    def __init__(self, config: EncoderConfig, dropout: float) -> None:
        super().__init__()
        width = config.hidden_size
        self.norm_feed_forward1, self.feed_forward1 = nn.LayerNorm(width), FeedForward(config)
        self.norm_self_att, self.self_attn = nn.LayerNorm(width), RelativeAttention(config)
        self.norm_conv, self.conv = nn.LayerNorm(width), Convolution(config)
        self.norm_feed_forward2, self.feed_forward2 = nn.LayerNorm(width), FeedForward(config)
        self.norm_out, self.dropout = nn.LayerNorm(width), Dropout(dropout)

    def forward(self, hidden: Tensor, places: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        """Map (B, T, D) to (B, T, D), whose padding is zeros."""
        x, drop = packed(hidden, places), self.dropout
        x = x.add(drop(self.feed_forward1(self.norm_feed_forward1(x))), alpha=0.5)
        x = x + drop(self.self_attn(self.norm_self_att(x), places, valid, distances))
        x = x + drop(self.conv(self.norm_conv(x), places, valid))
        x = x.add(drop(self.feed_forward2(self.norm_feed_forward2(x))), alpha=0.5)
        return unpacked(self.norm_out(x), places, valid)


class FastConformer(PretrainedEncoder):
    """The encoder of every Parakeet model, whether that ends in CTC, RNN-T or TDT."""

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        config = base.read(_ModelConfig).encoder_config
        self.features = LogMel(_feature_config(base), config.num_mel_bins)
        self.subsampling = Subsampling(config)
        self.input_scale = math.sqrt(config.hidden_size) if config.scale_input else 1.0
        self.layers = nn.ModuleList(
            ConformerBlock(config, settings.dropout) for _ in range(config.num_hidden_layers)
        )
        self.set_up(config.hidden_size, self.features.hop * config.subsampling_factor)

    @classmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        factor = base.read(_ModelConfig).encoder_config.subsampling_factor
        return ((frames - 1) * factor + 1) * _feature_config(base).hop_length

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.features.hop).clamp_min(0) // self.factor + 1

    def load(self, weights: PublishedWeights) -> None:
        weights.load_into(self, "encoder.{}".format)

    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        utterances = [
            self.subsampling(self.features(waveform[:length]))
            for waveform, length in zip(waveforms, lengths.tolist(), strict=True)
        ]
        frames = self.subsampling.linear(torch.cat(utterances)) * self.input_scale
        hidden = pad_sequence(list(frames.split(list(map(len, utterances)))), batch_first=True)
        return hidden, self.output_lengths(lengths)

    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where the real frames are, and the encoding of distances.

        Returns:
            The real frames' indices (N,) in the flattened batch; their mask (B, T); and sinusoids
                (2T - 1, D) of the distances from a key to its query, from 1 - T to T - 1.
        """
        return *real_frames(lengths, hidden.size(1), hidden.device), self.distances(hidden)

    def distances(self, hidden: Tensor) -> Tensor:
        """The last of the `layer_arguments`."""
        frames, device = hidden.size(1), hidden.device
        rates = 1 / 10000 ** (torch.arange(0, self.width, 2, device=device) / self.width)
        angles = torch.arange(1 - frames, frames, device=device)[:, None] * rates
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1).to(hidden.dtype)

    def top_modules(self) -> list[nn.Module]:
        return []  # each block ends in its own layer norm
