"""Settings of the shared network blocks."""

from pydantic import Field

from stapes.config import Settings
from stapes.nn.encoders.config import ChosenEncoder, ConformerSettings


class SpliceSettings(Settings):
    """Frame stacking, after CMVN and augmentation. To stack three frames: `after: 2, every: 3`."""

    before: int = Field(0, ge=0, le=50)
    """Join this many earlier frames to each frame."""
    after: int = Field(0, ge=0, le=50)
    """Join this many later frames to each frame."""
    every: int = Field(1, ge=1, le=50)
    """After joining, keep one frame in this many (frame skipping)."""

    @property
    def width(self) -> int:
        """The number of input frames in each stacked frame."""
        return self.before + 1 + self.after


class SpeechModelSettings(Settings):
    """The part of the `model` section that all ASR families share."""

    splice: SpliceSettings = SpliceSettings()
    encoder: ChosenEncoder = ConformerSettings()

    def fewest_frames(self, encoder_frames: int) -> int:
        """The fewest feature frames that give this many encoder frames, and at least one."""
        return (self.encoder.fewest_inputs(max(encoder_frames, 1)) - 1) * self.splice.every + 1
