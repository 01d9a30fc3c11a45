"""Settings for making batches."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings


class BatchSettings(Settings):
    seconds: float = Field(40, gt=0)
    """Audio in one batch, padding included, over all processes together."""
    tokens: int = Field(2000, ge=1)
    """For written text: tokens in one batch, likewise."""
    fewest: int = Field(0, ge=0)
    """For sentences of text: lower `tokens` until an epoch has about this many batches, so that a
    small corpus still gets enough steps."""
    window: int = Field(50, ge=1)
    """For a language model: tokens in each row of a batch, through which the gradient flows. The
    state goes on into the next batch."""
    order: Literal["document", "shuffled"] = "document"
    """For a language model: the order of the sentences."""
    segment_seconds: float = Field(0.5, ge=0.05)
    """For a vocoder or a denoiser: the length of each example, which is cut at random."""
    pad_multiple: int = Field(1, ge=1)
    """Pad a batch to a multiple of this many frames. Fewer distinct shapes run faster."""
    pad_seconds: float = Field(0, ge=0)
    """Pad every batch to this one length, and leave longer utterances out; 0 for no such length."""
    utterances: int = Field(0, ge=0)
    """Most utterances in one batch; 0 for as many as `seconds` allows."""
    buckets: int = Field(0, ge=0)
    """Draw each batch at random from one of this many equal groups by length. With 0, a batch
    holds utterances of nearly the same length, which needs the least padding."""
    sorted_epochs: int = Field(0, ge=0)
    """This many first epochs go from the shortest batch to the longest."""
    min_seconds: float = Field(0, ge=0)
    """Leave shorter utterances out of training."""
    max_seconds: float = Field(0, ge=0)
    """Leave longer utterances out of training; 0 for no limit."""
    min_tokens: int = Field(0, ge=0)
    """Leave utterances with fewer tokens out of training."""
    max_tokens: int = Field(0, ge=0)
    """Leave utterances with more tokens out of training; 0 for no limit."""
    mix: dict[str, Annotated[float, Field(gt=0, le=1000)]] = Field(default={})
    """For a corpus of `prepare.also`, how many of its utterances an epoch has for each one of the
    main corpus. One that is not listed is seen once in an epoch."""

    def reason_to_drop(self, seconds: float | None, tokens: int) -> str:
        """Written text has no `seconds`."""
        for value, unit, low, high in (
            (seconds, "seconds", self.min_seconds, self.max_seconds),
            (tokens, "tokens", self.min_tokens, self.max_tokens),
        ):
            if value is not None and (value < low or 0 < high < value):
                return (
                    f"it has {value:g} {unit}, past batch.{'min' if value < low else 'max'}_{unit}"
                )
        if seconds and 0 < self.pad_seconds < seconds:
            return f"it has {seconds:g} seconds, past batch.pad_seconds"
        return ""


Chance = Annotated[float, Field(ge=0, le=1)]


class NoiseSettings(Settings):
    folder: str = ""
    """Add noise from the audio files under this folder."""
    chance: Chance = 0.5
    """Share of the utterances that get it."""
    snr_db: tuple[float, float] = (5, 20)
    """Range of the signal-to-noise ratio."""


class BabbleSettings(Settings):
    chance: Chance = 0
    """Chance of adding 3 to 7 other training utterances."""
    snr_db: tuple[float, float] = (13, 20)
    """Range of the signal-to-noise ratio."""


class SteadyNoiseSettings(Settings):
    chance: Chance = 0
    """Chance of adding Gaussian noise."""
    level_db: tuple[float, float] = (-80, -20)
    """Range of its deviation, where 0 is full scale."""
    tilt_db: float = Field(0, ge=0, le=12)
    """Its spectrum falls or rises by up to this much in each octave; 0 for white noise."""


class ReverbSettings(Settings):
    folder: str = ""
    """Add reverberation from the impulse responses under this folder."""
    chance: Chance = 0.5
    """Share of the utterances that get it."""


class AugmentSettings(Settings):
    """Applied in training only, and seeded by the utterance's place in the epoch."""

    speed: float = Field(0, ge=0, le=0.5)
    """Resample each waveform by a random factor within 1 ± this, in place of `features.speeds`."""
    pitch: float = Field(0, ge=0, le=6)
    """Shift the pitch, and keep the duration, by up to this many semitones either way."""
    volume_db: float = Field(0, ge=0, le=60)
    """Change the volume by up to this much either way."""
    reverb: ReverbSettings = ReverbSettings()
    noise: NoiseSettings = NoiseSettings()
    babble: BabbleSettings = BabbleSettings()
    steady: SteadyNoiseSettings = SteadyNoiseSettings()
    lowest_rate: int = Field(0, ge=0)
    """Resample to a random rate from this one up, and back, which narrows the band; 0 for never."""
    a_law: Chance = 0
    """Chance of passing through G.711 A-law."""
    mu_law: Chance = 0
    """Chance of passing through G.711 μ-law instead."""
    codec: Chance = 0
    """Chance of passing through Opus at a low bit rate."""
    tempo: float = Field(0, ge=0, le=0.5)
    """Stretch the features in time by a random factor within 1 ± this."""
    warp: float = Field(0, ge=0, le=0.1)
    """Move the mel bins along a random smooth curve, by at most this share of their range."""
    hiss: float = Field(0, ge=0, le=1)
    """Chance of adding steady noise of a random colour, directly to the log mel features."""
    hiss_db: float = Field(17, ge=0)
    """That noise lies up to this far below the utterance's mean log spectrum, in dB."""
    colour_db: float = Field(0, ge=0, le=30)
    """Change the gain of the log mel features, and bend their spectrum as another microphone would,
    each by about this much. For models that cannot subtract an utterance's mean."""
    frequency_masks: int = Field(0, ge=0)
    """SpecAugment: number of frequency masks."""
    frequency_width: int = Field(15, ge=1)
    """SpecAugment: the widest frequency mask, in bins."""
    time_masks: int = Field(0, ge=0, le=1000)
    """SpecAugment: number of time masks in any utterance."""
    time_masks_per_second: float = Field(0, ge=0, le=50)
    """SpecAugment: mean number of further time masks in a second of audio."""
    time_width: int = Field(15, ge=1)
    """SpecAugment: the widest time mask, in frames."""
    time_share: float = Field(0.2, gt=0, le=1)
    """SpecAugment: nor does a time mask cover more than this share of its utterance."""

    @property
    def needs_waveform(self) -> bool:
        """Features are then computed in batches on the training device."""
        effects = (self.speed, self.pitch, self.volume_db, self.a_law, self.mu_law, self.codec)
        sounds = self.reverb.folder, self.noise.folder, self.babble.chance, self.steady.chance
        return any((*effects, *sounds, self.lowest_rate))

    def speeds(self, stored: Sequence[float]) -> Sequence[float]:
        return [1 + self.speed * step / 10 for step in range(-10, 11)] if self.speed else stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.a_law + self.mu_law > 1:
            raise ValueError("keep augment.a_law plus augment.mu_law within 1.")
        if 0 < self.lowest_rate < 1000:
            raise ValueError("give augment.lowest_rate in Hz, such as 8000.")
        for name, added in (("steady", self.steady), ("babble", self.babble)):
            if not added.chance and self.is_unusual(name):
                raise ValueError(f"augment.{name} is never added. Set augment.{name}.chance.")
        if not self.hiss and self.is_unusual("hiss_db"):
            raise ValueError("augment.hiss_db does nothing alone. Set augment.hiss.")
        for name, own in (("noise", self.noise), ("reverb", self.reverb)):
            if not own.folder and own != type(own)():
                raise ValueError(f"augment.{name} has no sounds to use. Set augment.{name}.folder.")
        return self
