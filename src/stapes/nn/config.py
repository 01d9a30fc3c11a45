"""Settings of the shared network blocks."""

from pydantic import Field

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
