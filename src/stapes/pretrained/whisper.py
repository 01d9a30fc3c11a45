"""Whisper (Radford et al., 2022): log-mel features, the encoder and the decoder.

The parameters have transformers' names. Unlike there, a window may be shorter than 30 seconds.

Shapes: B windows, S samples, T encoder frames, N rows of tokens (the same number for each window),
U tokens, D width, H heads, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from stapes.audio.mel_scale import slaney_filters
from stapes.losses.matmul import linear
from stapes.nn.padding import packed, real_frames, unpacked, upload, valid_frames
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.encoder import SAMPLE_RATE, PretrainedEncoder
from stapes.pretrained.linear import Linear
from stapes.pretrained.weights import PublishedWeights
from stapes.pretrained.whisper_config import FFT_SIZE, FRAME_SAMPLES, HOP, WhisperConfig

KeysAndValues = tuple[Tensor, Tensor]  # each (rows, H, positions, D / H)


class LogMel(nn.Module):
    """Whisper's features, which keep the 80 dB below a window's loudest value."""

    window: Tensor
    filters: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        filters = slaney_filters(SAMPLE_RATE, FFT_SIZE, bins, 0, SAMPLE_RATE / 2)
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)
        self.register_buffer("window", torch.hann_window(FFT_SIZE), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """The features (S / HOP, bins) of one waveform (S,)."""
        with torch.autocast(waveform.device.type, enabled=False):
            spectrum = torch.stft(waveform, FFT_SIZE, HOP, window=self.window, return_complex=True)
            power = spectrum.real.square() + spectrum.imag.square()
            levels = (power.T[:-1] @ self.filters).clamp_min(1e-10).log10()
        return (levels.maximum(levels.max() - 8) + 4) / 4


class Attention(nn.Module):
    """Multi-head attention in steps, so that keys and values can be kept and used again."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = Linear(width, width)
        self.k_proj = Linear(width, width, bias=False)
        self.v_proj = Linear(width, width)
        self.out_proj = Linear(width, width)

    def queries(self, hidden: Tensor) -> Tensor:
        return self.by_head(self.q_proj(hidden))

    def keys_and_values(self, hidden: Tensor) -> KeysAndValues:
        return self.by_head(self.k_proj(hidden)), self.by_head(self.v_proj(hidden))

    def forward(
        self, queries: Tensor, attended: KeysAndValues, mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        mixed = F.scaled_dot_product_attention(queries, *attended, mask, is_causal=is_causal)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def by_head(self, hidden: Tensor) -> Tensor:
        """From (rows, positions, D) to (rows, H, positions, D / H)."""
        return hidden.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Layer(nn.Module):
    """What the encoder's and the decoder's pre-norm Transformer layers have in common."""

    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = Attention(width, heads)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = Linear(width, inner)
        self.fc2 = Linear(inner, width)

    def feed_forward(self, hidden: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(self.final_layer_norm(hidden))))


class EncoderLayer(Layer):
    def __init__(self, config: WhisperConfig, dropout: float) -> None:
        super().__init__(config.d_model, config.encoder_attention_heads, config.encoder_ffn_dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, places: Tensor, valid: Tensor, mask: Tensor | None) -> Tensor:
        """Map (B, T, D) to (B, T, D). Only the attention itself spends work on the padding."""
        frames, attention = packed(hidden, places), self.self_attn
        normed = self.self_attn_layer_norm(frames)
        queries, keys, values = (
            attention.by_head(unpacked(project(normed), places, valid))
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
        attended = attention.out_proj(packed(mixed.transpose(1, 2).flatten(2), places))
        frames = frames + self.dropout(attended)
        return unpacked(frames + self.dropout(self.feed_forward(frames)), places, valid)


class WhisperEncoder(PretrainedEncoder):
    """Encodes each waveform as a window of its own length, with that many of the positions.

    To run it as it was published, pad the waveform with zeros to `window_frames`. A longer waveform
    is encoded as consecutive windows, which do not attend to each other.
    """

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        config = base.read(WhisperConfig)
        width, self.window_frames = config.d_model, config.max_source_positions
        self.log_mel = LogMel(config.num_mel_bins)
        self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(self.window_frames, width)
        self.layers = nn.ModuleList(
            EncoderLayer(config, settings.dropout) for _ in range(config.encoder_layers)
        )
        self.layer_norm = nn.LayerNorm(width)
        self.set_up(width, FRAME_SAMPLES)

    @classmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        return (frames - 1) * FRAME_SAMPLES + 1

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + FRAME_SAMPLES - 1) // FRAME_SAMPLES

    def load(self, weights: PublishedWeights) -> None:
        _load(self, "encoder", weights)

    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Each waveform is taken alone, since the STFT mirrors its end and its peak sets the floor.
        # It gives an even number of feature frames, so no valid output reads conv1's padding.
        lengths = lengths.clamp_min(1)
        features = [
            self.log_mel(F.pad(waveform[:length], (0, -length % FRAME_SAMPLES)))
            for waveform, length in zip(waveforms, lengths.tolist(), strict=True)
        ]
        hidden = F.gelu(self.conv1(pad_sequence(features, batch_first=True).mT))
        hidden = F.gelu(self.conv2(hidden)).mT.contiguous()
        positions = torch.arange(hidden.size(1), device=hidden.device) % self.window_frames
        return hidden + self.embed_positions(positions), self.output_lengths(lengths)

    def layer_arguments(
        self, hidden: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Where the real frames are, as `real_frames` gives that, and the attention's mask."""
        frames, mask = hidden.size(1), _padding_mask(hidden, lengths)
        if frames > self.window_frames:
            window = torch.arange(frames, device=hidden.device) // self.window_frames
            same_window = window[:, None] == window
            # A frame of padding attends anywhere, so that no row of the mask is empty.
            mask = same_window if mask is None else mask & (same_window | ~mask.mT)
        return *real_frames(lengths, frames, hidden.device), mask

    def top_modules(self) -> list[nn.Module]:
        return [self.layer_norm]

    def encode_thinned(self, windows: Tensor, whole_frames: Tensor, stride: int) -> "Thinned":
        """Encode padded windows approximately, from a sample of their padding.

        Frames of padding differ only in their positions. So one at random stands for each `stride`
        of them, and attention gives it the weight of them all. With a stride of 1 this is exact.

        Args:
            windows: Waveforms that are padded to a full window, (B, S).
            whole_frames: How many of each one's first frames are all kept, (B,), on the CPU.
            stride: The frames of padding that each one stands for.
        """
        hidden, _ = self.stem(windows, torch.full_like(whole_frames, windows.size(1)))
        places, kept, log_counts = torch.arange(hidden.size(1)), [], []
        for whole in whole_frames.tolist():
            # The last frame stands for itself, as the convolutions see the window's edge there.
            starts = torch.cat([places[:whole], places[whole::stride], places[-1:]]).unique()
            counts = starts.diff(append=torch.tensor([len(places)]))
            kept.append(starts + (counts * torch.rand(len(counts))).long())
            log_counts.append(counts.log())
        chosen = upload(pad_sequence(kept, batch_first=True), hidden.device)
        hidden = hidden.gather(1, chosen[:, :, None].expand(-1, -1, hidden.size(2)))
        lengths = torch.tensor(list(map(len, kept)))
        bias = upload(pad_sequence(log_counts, True, -torch.inf), hidden.device)[:, None, None]
        arguments = *real_frames(lengths, hidden.size(1), hidden.device), bias
        for layer in self.layers[: self.frozen_layers]:
            hidden = layer(hidden, *arguments)
        return Thinned(self.layer_norm(self.through_trained_layers(hidden, arguments)), bias)


class Thinned(NamedTuple):
    """The encoder's output for some of the frames of its windows."""

    hidden: Tensor  # (B, T, D)
    mask: Tensor  # (B, 1, 1, T) for attention: the log of how many frames each stands for


class Source(NamedTuple):
    """What the decoder attends to: each layer's keys and values of the encoder's output."""

    layers: list[KeysAndValues]
    mask: Tensor | None  # (B, 1, 1, T), boolean or additive; None if all frames count alike

    @property
    def windows(self) -> int:
        return len(self.layers[0][0])

    def only(self, windows: Tensor) -> "Source":
        """That of the windows with these indices."""
        mask = None if self.mask is None else self.mask[windows]
        return Source([(keys[windows], values[windows]) for keys, values in self.layers], mask)


class Decoded(NamedTuple):
    """The decoder's output for some tokens."""

    states: Tensor  # (N, U, D), for `WhisperDecoder.logits`
    cache: list[KeysAndValues]  # each layer's KV cache, of these tokens and the earlier ones
    queries: list[Tensor]  # of each layer's cross-attention, (B, H, N / B * U, D / H)


class DecoderLayer(Layer):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__(config.d_model, config.decoder_attention_heads, config.decoder_ffn_dim)
        self.encoder_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.encoder_attn = Attention(config.d_model, config.decoder_attention_heads)

    def forward(
        self, hidden: Tensor, audio: KeysAndValues, mask: Tensor | None, past: KeysAndValues | None
    ) -> tuple[Tensor, KeysAndValues, Tensor]:
        attention, normed = self.self_attn, self.self_attn_layer_norm(hidden)
        keys, values = attention.keys_and_values(normed)
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        hidden = hidden + attention(attention.queries(normed), (keys, values), None, not past)

        # All the hypotheses of a window query its one copy of the keys and values.
        by_window = self.encoder_attn_layer_norm(hidden).view(len(audio[0]), -1, hidden.size(2))
        queries = self.encoder_attn.queries(by_window)
        hidden = hidden + self.encoder_attn(queries, audio, mask).view_as(hidden)
        return hidden + self.feed_forward(hidden), (keys, values), queries


class WhisperDecoder(nn.Module):
    """The decoder, whose output layer is its token embedding.

    Args:
        config: Its sizes.
        recomputes: Whether training uses gradient checkpointing.
    """

    def __init__(self, config: WhisperConfig, recomputes: bool = False) -> None:
        super().__init__()
        self.recomputes = recomputes
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)
        self.embed_positions = nn.Embedding(config.max_target_positions, config.d_model)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.layer_norm = nn.LayerNorm(config.d_model)

    def load(self, weights: PublishedWeights) -> None:
        """Fill all its weights from the checkpoint."""
        _load(self, "decoder", weights)

    def read(self, hidden: Tensor, lengths: Tensor) -> Source:
        """Prepare the encoder's output (B, T, D), of these lengths (B,), for cross-attention."""
        return self.read_masked(hidden, _padding_mask(hidden, lengths))

    def read_masked(self, hidden: Tensor, mask: Tensor | None) -> Source:
        """The same, with the attention's mask (B, 1, 1, T) in place of the lengths."""
        layers = []
        for layer in self.layers:
            assert isinstance(layer, DecoderLayer)
            keys, values = layer.encoder_attn.keys_and_values(hidden)
            layers.append((keys.contiguous(), values.contiguous()))  # a search reads them often
        return Source(layers, mask)

    def forward(
        self, tokens: Tensor, source: Source, cache: list[KeysAndValues] | None = None
    ) -> Decoded:
        """Read tokens (N, U) from the start, or with a `cache`, one more token (N, 1)."""
        first = cache[0][0].size(2) if cache else 0
        positions = self.embed_positions.weight[first : first + tokens.size(1)]
        hidden, caches, queries = self.embed_tokens(tokens) + positions, [], []
        for index, layer in enumerate(self.layers):
            inputs = hidden, source.layers[index], source.mask, cache[index] if cache else None
            if self.recomputes and self.training:
                hidden, kept, asked = checkpoint(layer, *inputs, use_reentrant=False)
            else:
                hidden, kept, asked = layer(*inputs)
            caches.append(kept)
            queries.append(asked)
        return Decoded(self.layer_norm(hidden), caches, queries)

    def logits(self, states: Tensor) -> Tensor:
        """The next token's logits (..., V). This costs more than a small model's layers do."""
        return linear(states, self.embed_tokens.weight, None)


def _padding_mask(hidden: Tensor, lengths: Tensor) -> Tensor | None:
    """True for the frames to attend to, (B, 1, 1, T). None without padding, which is faster."""
    if int(lengths.min()) == hidden.size(1):
        return None
    return valid_frames(lengths, hidden.size(1), hidden.device)[:, None, None]


def _load(module: nn.Module, part: str, weights: PublishedWeights) -> None:
    prefix = part if f"{part}.layer_norm.weight" in weights else f"model.{part}"
    weights.load_into(module, lambda name: f"{prefix}.{name}")
