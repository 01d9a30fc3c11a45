"""Settings for making batches."""

from pydantic import Field

from stapes.config import Settings


class BatchSettings(Settings):
    seconds: float = Field(40, gt=0)
    """Audio in one batch, padding included, over all processes together."""
    pad_multiple: int = Field(1, ge=1)
    """Pad a batch to a multiple of this many frames. Fewer distinct shapes run faster."""


class AugmentSettings(Settings):
    """Applied in training only, and seeded by the utterance's place in the epoch."""

    speed: float = Field(0, ge=0, le=0.5)
    """Resample each waveform by a random factor within 1 ± this. Features are then computed in
    batches on the training device, instead of being read from `features.speeds`."""
    tempo: float = Field(0, ge=0, le=0.5)
    """Stretch the features in time by a random factor within 1 ± this."""
    warp: float = Field(0, ge=0, le=0.1)
    """Move the mel bins along a random smooth curve, by at most this share of their range."""
    hiss: float = Field(0, ge=0, le=1)
    """Chance of adding steady noise of a random colour, directly to the log mel features."""
    hiss_db: float = Field(17, ge=0)
    """That noise lies up to this far below the utterance's mean log spectrum, in dB."""
    frequency_masks: int = Field(0, ge=0)
    """SpecAugment: number of frequency masks."""
    frequency_width: int = Field(15, ge=1)
    """SpecAugment: the widest frequency mask, in bins."""
    time_masks_per_second: float = Field(0, ge=0, le=50)
    """SpecAugment: mean number of time masks in a second of audio."""
    time_width: int = Field(15, ge=1)
    """SpecAugment: the widest time mask, in frames. None covers over a fifth of an utterance."""
