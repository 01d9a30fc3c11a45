"""Settings of the shared network blocks."""

import math
from typing import Self

from pydantic import Field, model_validator

from stapes.config import Settings
from stapes.nn.encoders.config import ConformerSettings, EncoderSettings


class SpliceSettings(Settings):
    """After CMVN and augmentation. To stack three frames: `after: 2, every: 3`."""

    before: int = Field(0, ge=0, le=50)
    """Join this many earlier frames to each frame."""
    after: int = Field(0, ge=0, le=50)
    """Join this many later frames to each frame."""
    every: int = Field(1, ge=1, le=50)
    """Then keep one frame in this many."""

    @property
    def width(self) -> int:
        return self.before + 1 + self.after


class SpeechModelSettings(Settings):
    """What every recogniser's `model` section has."""

    splice: SpliceSettings = SpliceSettings()
    encoder: EncoderSettings = ConformerSettings()

    def fewest_frames(self, encoder_frames: int) -> int:
        """The fewest feature frames that give this many, or else one."""
        return (self.encoder.fewest_inputs(max(encoder_frames, 1)) - 1) * self.splice.every + 1


class DecoderSettings(Settings):
    width: int = Field(144, ge=2)
    """Width of the Transformer decoder."""
    layers: int = Field(2, ge=1)
    """Number of its layers."""
    heads: int = Field(4, ge=1)
    """Attention heads."""
    feed_forward: int = Field(576, ge=1)
    """Inner width of the feed-forward modules."""
    source_positions: bool = False
    """Add sinusoids to the encoder's output, which tell the decoder where each frame is."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on each module's output."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % math.lcm(2, self.heads):
            raise ValueError("make model.decoder.width even, and a multiple of its heads.")
        return self
