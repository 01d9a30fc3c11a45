"""The sizes of a Whisper checkpoint. Imports no torch."""

from typing import Literal

from pydantic import BaseModel, PositiveInt

FFT_SIZE, HOP = 400, 160
FRAME_SAMPLES = 2 * HOP  # of an encoder frame, and of a timestamp's step: 20 ms


class WhisperConfig(BaseModel):
    """Of config.json."""

    vocab_size: PositiveInt
    num_mel_bins: PositiveInt
    d_model: PositiveInt
    encoder_layers: PositiveInt
    encoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    decoder_layers: PositiveInt
    decoder_attention_heads: PositiveInt
    decoder_ffn_dim: PositiveInt
    max_source_positions: PositiveInt = 1500
    max_target_positions: PositiveInt = 448
    activation_function: Literal["gelu"] = "gelu"
    tie_word_embeddings: Literal[True] = True
