"""Whisper's encoder and decoder, as sherpa-onnx takes them. It decodes one window at a time.

Shapes: M mel bins, F feature frames, T encoder frames, L decoder layers, C the longest sequence,
U new tokens, D width, A alignment heads, V vocabulary size.
"""

from base64 import b64encode
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.export.graphs import Graph
from stapes.export.recogniser_graphs import IMPOSSIBLE
from stapes.families.whisper.config import WindowChoice
from stapes.families.whisper.model import TAIL_SAMPLES, WhisperModel
from stapes.pretrained.whisper import DecoderLayer, WhisperEncoder
from stapes.pretrained.whisper_config import HOP
from stapes.text.spelling import utf8_of

DYNAMIC_RANGE, QUIETEST = 2, -1.5  # of the features: 80 dB below their peak, and a power of 1e-10


class Encoder(nn.Module):
    """From features (1, M, F) to each decoder layer's keys and values, (L, 1, T, D).

    The runtime appends frames of zeros, which the model has never seen. They are replaced by the
    silence that it was trained with: up to a full window, or for a cut one, a short tail.
    """

    def __init__(self, model: WhisperModel, window: WindowChoice) -> None:
        super().__init__()
        assert isinstance(model.encoder, WhisperEncoder)
        self.encoder, self.is_cut = model.encoder, model.cuts(window)
        self.readers = nn.ModuleList(layer.encoder_attn for layer in _layers(model))

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        encoder, full = self.encoder, 2 * self.encoder.window_frames
        mel = F.pad(mel, (0, full))[:, :, :full]
        is_audio = (mel != 0).any(1, keepdim=True)
        peak = torch.where(is_audio, mel, QUIETEST).amax((1, 2), keepdim=True)
        mel = torch.where(is_audio, mel, (peak - DYNAMIC_RANGE).clamp_min(QUIETEST))
        if self.is_cut:
            frames = (is_audio.sum() + TAIL_SAMPLES // HOP + 1) // 2
            count = cast(int, frames.clamp_max(encoder.window_frames).item())  # it stays symbolic
            torch._check(count >= 2)
            torch._check(count <= encoder.window_frames)
            mel = mel.narrow(2, 0, 2 * count)
        hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).mT
        hidden = hidden + encoder.embed_positions(torch.arange(hidden.size(1)))
        valid = torch.ones(hidden.shape[:2], dtype=torch.bool)
        for layer in encoder.layers:
            hidden = layer(hidden, None, valid, None)
        hidden = encoder.layer_norm(hidden)
        keys = [reader.get_submodule("k_proj")(hidden) for reader in self.readers]
        values = [reader.get_submodule("v_proj")(hidden) for reader in self.readers]
        return torch.stack(keys), torch.stack(values)


class Decoder(nn.Module):
    """Reads tokens (1, U) from `offset` on, with KV caches (L, 1, C, D).

    Returns the logits (1, U, V), the caches, and the alignment heads' attention (1, A, U, T). The
    runtime suppresses no tokens, so the logits do.
    """

    never: Tensor
    not_first: Tensor

    def __init__(self, model: WhisperModel) -> None:
        super().__init__()
        self.decoder, self.layers = model.decoder, _layers(model)
        self.alignment_heads = model.controls.alignment_heads
        for name, tokens in zip(("never", "not_first"), model.suppressed(), strict=True):
            bias = torch.zeros(model.config.vocab_size)
            bias[tokens] = IMPOSSIBLE
            self.register_buffer(name, bias)

    def forward(
        self,
        tokens: Tensor,
        self_keys: Tensor,
        self_values: Tensor,
        cross_keys: Tensor,
        cross_values: Tensor,
        offset: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        decoder, positions = self.decoder, offset + torch.arange(tokens.size(1))
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions(positions)
        is_seen = torch.arange(self_keys.size(2)) <= positions[:, None]
        places = positions[None, :, None].expand_as(hidden)
        keys, values, weights = [], [], []
        for index, layer in enumerate(self.layers):
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            keys.append(self_keys[index].scatter(1, places, attention.k_proj(normed)))
            values.append(self_values[index].scatter(1, places, attention.v_proj(normed)))
            past = attention.by_head(keys[-1]), attention.by_head(values[-1])
            hidden = hidden + attention(attention.queries(normed), past, is_seen)

            attention = layer.encoder_attn
            queries = attention.queries(layer.encoder_attn_layer_norm(hidden))
            scores = queries * queries.size(3) ** -0.5 @ attention.by_head(cross_keys[index]).mT
            weights.append(scores.softmax(3))
            mixed = weights[-1] @ attention.by_head(cross_values[index])
            hidden = hidden + attention.out_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + layer.feed_forward(hidden)
        logits = decoder.logits(decoder.layer_norm(hidden)) + self.never
        logits = logits + self.not_first * (offset == 0)
        aligning = torch.stack([weights[layer][:, head] for layer, head in self.alignment_heads], 1)
        return logits, torch.stack(keys), torch.stack(values), aligning


def _layers(model: WhisperModel) -> list[DecoderLayer]:
    return [layer for layer in model.decoder.layers if isinstance(layer, DecoderLayer)]


def graphs_of(model: WhisperModel, window: WindowChoice) -> dict[str, Graph]:
    """The `encoder` and the `decoder`, for a recipe's `decode.window`."""
    config, cross = model.config, ["n_layer_cross_k", "n_layer_cross_v"]
    caches = ["n_layer_self_k_cache", "n_layer_self_v_cache"]

    def by_layer(positions: int) -> Tensor:
        return torch.zeros(config.decoder_layers, 1, positions, config.d_model)

    inputs = {"tokens": torch.zeros(1, 3, dtype=torch.int64)}
    inputs |= {f"in_{name}": by_layer(config.max_target_positions) for name in caches}
    inputs |= {name: by_layer(37) for name in cross}
    inputs["offset"] = torch.zeros(1, dtype=torch.int64)
    outputs = ["logits", *(f"out_{name}" for name in caches), "cross_attention_weights"]
    mel = {"mel": torch.randn(1, config.num_mel_bins, 203)}
    return {
        "encoder": Graph(Encoder(model, window), mel, cross, [[2]]),
        "decoder": Graph(Decoder(model), inputs, outputs, [[1], [], [], [2], [2], []]),
    }


def metadata_of(model: WhisperModel, spellings: Sequence[str]) -> dict[str, dict[str, object]]:
    """What sherpa-onnx needs in each graph."""
    config, controls = model.config, model.controls
    prompt = controls.prompt(next(iter(controls.languages.values()), None), timestamps=True)
    heads = {"n_alignment_heads": len(controls.alignment_heads)}
    encoder = {
        "model_type": "whisper-stapes",
        "n_mels": config.num_mel_bins,
        "n_text_layer": config.decoder_layers,
        "n_text_ctx": config.max_target_positions,
        "n_text_state": config.d_model,
        "n_vocab": config.vocab_size,
        "sot": controls.start,
        "eot": controls.end,
        "blank_id": spellings.index(" "),
        "translate": controls.transcribe - 1,
        "transcribe": controls.transcribe,
        "no_timestamps": controls.no_timestamps,
        "no_speech": controls.no_speech,
        "sot_sequence": ",".join(map(str, prompt)),
        "is_multilingual": int(bool(controls.languages)),
        "all_language_tokens": ",".join(map(str, controls.languages.values())),
        "all_language_codes": ",".join(controls.languages),
    }
    return {"encoder": encoder | heads, "decoder": {**heads}}


def token_table(spellings: Sequence[str]) -> bytes:
    """A `tokens.txt` in base64. It lacks the control tokens, which the runtime then leaves out."""
    rows = ((b64encode(utf8_of(text)), token) for token, text in enumerate(spellings) if text)
    return b"".join(b"%s %d\n" % row for row in rows)
