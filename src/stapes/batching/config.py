"""Settings for making batches."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Formerly, Settings


class BatchSettings(Settings):
    """The `batch` section. Each kind of data has a subclass, with the settings that apply to it."""


class ExampleBatchSettings(BatchSettings):
    """For data that comes as separate examples."""

    utterances: int = Field(0, ge=0)
    """The most examples in one batch (the batch size); 0 for no such limit."""


class AudioBatchSettings(ExampleBatchSettings):
    """For examples of audio."""

    seconds: float = Field(40, gt=0)
    """Seconds of audio in one batch, padding included, over all processes together (dynamic
    batching, as with icefall's max duration)."""
    min_seconds: float = Field(0, ge=0)
    """Leave shorter utterances out of training."""
    max_seconds: float = Field(0, ge=0)
    """Leave longer utterances out of training; 0 for no limit."""

    def why_not_this_long(self, seconds: float) -> str:
        """Why an utterance of that duration is left out of training. Empty if it is kept."""
        return _why_outside(seconds, "seconds", self.min_seconds, self.max_seconds)


class SequenceBatchSettings(ExampleBatchSettings):
    """For examples that have tokens, and are grouped by their lengths."""

    buckets: int = Field(0, ge=0)
    """Bucketing: draw each batch at random from one of this many equal groups by length. With 0, a
    batch holds examples of nearly the same length, which needs the least padding."""
    sorted_epochs: int = Field(0, ge=0)
    """SortaGrad: this many first epochs go from the shortest batch to the longest."""
    min_tokens: int = Field(0, ge=0)
    """Leave examples with fewer tokens out of training."""
    max_tokens: int = Field(0, ge=0)
    """Leave examples with more tokens out of training; 0 for no limit."""
    mix: dict[str, Annotated[float, Field(gt=0, le=1000)]] = Field(default={})
    """Sampling weights: for a corpus of `prepare.also`, how many of its examples an epoch has for
    each one of the main corpus. A corpus that is not listed is seen once in an epoch."""

    def why_not_this_many(self, tokens: int) -> str:
        """Why an example with that many tokens is left out of training. Empty if it is kept."""
        return _why_outside(tokens, "tokens", self.min_tokens, self.max_tokens)


def _why_outside(value: float, unit: str, low: float, high: float) -> str:
    if value < low or 0 < high < value:
        return f"it has {value:g} {unit}, past batch.{'min' if value < low else 'max'}_{unit}"
    return ""


class UtteranceBatchSettings(SequenceBatchSettings, AudioBatchSettings):
    """For whole utterances of speech."""

    pad_multiple: int = Field(1, ge=1)
    """Pad a batch to a multiple of this many frames. Fewer distinct shapes run faster."""
    pad_seconds: float = Field(0, ge=0)
    """Pad every batch to this one length, and leave longer utterances out; 0 for no such length."""
    pad_step: Annotated[float, Field(ge=0, le=1), Formerly(0.0)] = 0.0
    """Pad a batch to one of a few lengths, each about this share longer than the one before, such
    as 0.08; 0 for none. A GPU then meets few shapes, at the cost of half that share in padding."""

    def reason_to_drop(self, seconds: float, tokens: int) -> str:
        """Why such an utterance is left out of training. Empty if it is kept."""
        reason = self.why_not_this_long(seconds) or self.why_not_this_many(tokens)
        if not reason and 0 < self.pad_seconds < seconds:
            return f"it has {seconds:g} seconds, past batch.pad_seconds"
        return reason


class SegmentBatchSettings(AudioBatchSettings):
    """For fixed-length segments of waveforms."""

    segment_seconds: float = Field(0.5, ge=0.05)
    """The length of each example, which is cut from an utterance at random."""


class SentenceBatchSettings(SequenceBatchSettings):
    """For sentences of written text."""

    tokens: int = Field(2000, ge=1)
    """Tokens in one batch, padding included, over all processes together."""
    fewest: int = Field(0, ge=0)
    """The fewest batches in an epoch. For a small corpus, `batch.tokens` is lowered until there are
    about this many, so that it still gets enough steps; 0 never lowers it."""


class RunningTextBatchSettings(BatchSettings):
    """For a language model's running text."""

    tokens: int = Field(2000, ge=1)
    """Tokens in one batch, over all processes together."""
    window: int = Field(50, ge=1)
    """The length of truncated backpropagation through time (BPTT): tokens in each row of a batch.
    The state goes on into the next batch."""
    order: Literal["document", "shuffled"] = "document"
    """Whether sentences keep their documents' order, which lets the model learn context across
    them, or are shuffled once."""
    min_tokens: int = Field(0, ge=0)
    """Leave sentences with fewer tokens out of training."""


BATCH_KINDS: dict[str, type[BatchSettings]] = {
    "utterances": UtteranceBatchSettings,
    "segments": SegmentBatchSettings,
    "sentences": SentenceBatchSettings,
    "running text": RunningTextBatchSettings,
}

Chance = Annotated[float, Field(ge=0, le=1)]


class NoiseSettings(Settings):
    folder: str = ""
    """Add noise from the audio files under this folder, such as MUSAN's."""
    chance: Chance = 0.5
    """The probability of adding noise to an utterance."""
    snr_db: tuple[float, float] = (5, 20)
    """Range of the signal-to-noise ratio (SNR), in dB."""


class BabbleSettings(Settings):
    chance: Chance = 0
    """The probability of adding babble: 3 to 7 other training utterances."""
    snr_db: tuple[float, float] = (13, 20)
    """Range of the signal-to-noise ratio (SNR), in dB."""


class SteadyNoiseSettings(Settings):
    chance: Chance = 0
    """The probability of adding stationary Gaussian noise."""
    level_db: tuple[float, float] = (-80, -20)
    """Range of the noise's standard deviation, in dB relative to full scale (dBFS)."""
    tilt_db: float = Field(0, ge=0, le=12)
    """Spectral tilt: the noise falls or rises by up to this many dB per octave; 0 for white
    noise."""


class ReverbSettings(Settings):
    folder: str = ""
    """Add reverberation from the room impulse responses (RIRs) under this folder."""
    chance: Chance = 0.5
    """The probability of adding reverberation to an utterance."""


# The augmentations that act on the waveform alone. A pitch shift also stretches the features.
WAVEFORM_AUGMENTATIONS = (
    *("speed", "volume_db", "reverb", "noise", "babble", "steady"),
    *("lowest_rate", "a_law", "mu_law", "codec"),
)


class AugmentSettings(Settings):
    """Applied in training only, and seeded by the utterance's place in the epoch."""

    speed: float = Field(0, ge=0, le=0.5)
    """Speed perturbation: resample each waveform by a random factor within 1 ± this, in place of
    `features.speeds`."""
    pitch: float = Field(0, ge=0, le=6)
    """Shift the pitch, and keep the duration, by up to this many semitones either way."""
    volume_db: float = Field(0, ge=0, le=60)
    """Volume perturbation: change the gain by up to this many dB either way."""
    reverb: ReverbSettings = ReverbSettings()
    noise: NoiseSettings = NoiseSettings()
    babble: BabbleSettings = BabbleSettings()
    steady: SteadyNoiseSettings = SteadyNoiseSettings()
    lowest_rate: int = Field(0, ge=0)
    """Bandwidth limiting: resample to a random rate of at least this many Hz, and back; 0 for
    never."""
    a_law: Chance = 0
    """The probability of passing an utterance through G.711 A-law."""
    mu_law: Chance = 0
    """The probability of passing an utterance through G.711 μ-law, in place of A-law."""
    codec: Chance = 0
    """The probability of passing an utterance through the Opus codec at a low bit rate."""
    trim_db: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """Silence trimming, for a model that takes the waveform: cut off the start and the end of most
    utterances where they are this many dB below the speech; 0 for never. It speeds training up."""
    tempo: float = Field(0, ge=0, le=0.5)
    """Tempo perturbation: stretch the features in time by a random factor within 1 ± this."""
    warp: float = Field(0, ge=0, le=0.1)
    """Frequency warping, like vocal tract length perturbation (VTLP): move the mel bins along a
    random smooth curve, by at most this share of their range."""
    hiss: float = Field(0, ge=0, le=1)
    """The probability of adding stationary noise of a random colour to the log mel features."""
    hiss_db: float = Field(17, ge=0)
    """The noise of `augment.hiss` is up to this many dB below the utterance's mean log spectrum."""
    colour_db: float = Field(0, ge=0, le=30)
    """Change the gain of the log mel features, and bend their spectrum as another microphone would,
    each by about this many dB. For models that cannot subtract an utterance's mean."""
    frequency_masks: int = Field(0, ge=0)
    """SpecAugment: number of frequency masks."""
    frequency_width: int = Field(15, ge=1)
    """SpecAugment: the widest frequency mask, in bins."""
    frequency_min_width: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """SpecAugment: the narrowest frequency mask, in bins."""
    time_masks: int = Field(0, ge=0, le=1000)
    """SpecAugment: number of time masks in any utterance."""
    time_masks_per_second: float = Field(0, ge=0, le=50)
    """SpecAugment: mean number of further time masks in a second of audio."""
    time_width: int = Field(15, ge=1)
    """SpecAugment: the widest time mask, in frames."""
    time_min_width: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """SpecAugment: the narrowest time mask, in frames, where `time_share` allows it."""
    time_share: float = Field(0.2, gt=0, le=1)
    """SpecAugment: the largest share of its utterance that one time mask may cover."""

    @property
    def needs_waveform(self) -> bool:
        """Whether an augmentation needs the audio, so that features are computed on the fly."""
        effects = (self.speed, self.pitch, self.volume_db, self.a_law, self.mu_law, self.codec)
        sounds = self.reverb.folder, self.noise.folder, self.babble.chance, self.steady.chance
        return any((*effects, *sounds, self.lowest_rate, self.trim_db))

    def speeds(self, stored: Sequence[float]) -> Sequence[float]:
        """The speed factors that training draws from: 21 within 1 ± `speed`, or else `stored`."""
        return [1 + self.speed * step / 10 for step in range(-10, 11)] if self.speed else stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.a_law + self.mu_law > 1:
            raise ValueError("keep augment.a_law plus augment.mu_law within 1.")
        for axis in ("frequency", "time"):
            if getattr(self, f"{axis}_min_width") > getattr(self, f"{axis}_width"):
                raise ValueError(f"keep augment.{axis}_min_width within augment.{axis}_width.")
        if 0 < self.trim_db < 20:
            raise ValueError("augment.trim_db below 20 would cut speech off. Set it to 30, or 0.")
        if 0 < self.lowest_rate < 1000:
            raise ValueError("give augment.lowest_rate in Hz, such as 8000.")
        if not self.hiss and self.is_unusual("hiss_db"):
            raise ValueError("augment.hiss_db does nothing alone. Set augment.hiss.")
        for name, sounds in (("noise", self.noise), ("reverb", self.reverb)):
            if not sounds.folder and sounds != type(sounds)():
                raise ValueError(f"augment.{name} has no sounds to use. Set augment.{name}.folder.")
        return self
