"""Settings of the `features` and `cmvn` stages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import Field, model_validator

from stapes.config import Settings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Count = TypeVar("Count", int, "NDArray[np.float64]")
Speed = Annotated[float, Field(ge=0.5, le=2)]
KALDI = ("fbank", "mfcc")  # the types whose frames are laid out as in Kaldi


class FeatureSettings(Settings):
    """Feature extraction. The defaults are the fbank that sherpa-onnx gives a transducer."""

    type: Literal["fbank", "mfcc", "nvidia", "tacotron"] = "fbank"
    """`fbank` and `mfcc` are Kaldi's. `nvidia` is the log mel spectrogram of Jasper and MLPerf's
    RNN-T. `tacotron` is Tacotron2's log mel magnitude spectrogram, for TTS and vocoders."""
    sample_rate: int = Field(16000, ge=4000, le=192000)
    """Audio is resampled to this rate, in Hz."""
    bins: int = Field(80, ge=8)
    """Number of mel bins."""
    cepstra: int = Field(13, ge=4)
    """`mfcc`: number of cepstral coefficients."""
    use_energy: bool = True
    """`mfcc`: replace the first coefficient (C0) with the frame's log energy."""
    frame_ms: float = Field(25, ge=2, le=200)
    """Frame length (window size), in milliseconds."""
    hop_ms: float = Field(10, ge=1)
    """Frame shift (hop), in milliseconds."""
    low_hz: float = Field(20, ge=0)
    """Lower edge of the first mel bin, in Hz."""
    high_hz: float = -400
    """Upper edge of the last mel bin, in Hz. Zero or less is an offset from the Nyquist frequency,
    as in Kaldi."""
    window: Literal["povey", "hamming", "hanning"] = "povey"
    """The window function applied to each frame."""
    preemphasis: float = Field(0.97, ge=0, le=1)
    """Pre-emphasis coefficient."""
    snip_edges: bool = False
    """Keep only frames that fit within the audio, as Kaldi does by default, instead of padding the
    ends by reflection."""
    scale: float = Field(1, gt=0)
    """Samples in [-1, 1] are multiplied by this first. Kaldi and WeNet use 32768."""
    log_base: Literal["e", 10] = "e"
    """`tacotron`: base of the logarithm. NVIDIA uses e, and ESPnet uses 10."""
    speeds: tuple[Speed, ...] = Field((1.0,), min_length=1)
    """Speed perturbation factors, such as `[0.9, 1, 1.1]`. Training features are stored once at
    each speed, and every epoch draws one copy of each utterance."""
    max_stored: int = Field(0, ge=0)
    """Store features for only this many training utterances, for CMVN, and compute features on the
    fly during training; 0 stores all."""

    @property
    def dimension(self) -> int:
        """The number of values in a frame of features."""
        return self.cepstra if self.type == "mfcc" else self.bins

    def frame_count(self, samples: Count) -> Count:
        """The number of frames in that many samples. It takes an array of counts too."""
        hop = self.hop_samples
        if self.snip_edges:
            return (samples >= self.frame_samples) * (1 + (samples - self.frame_samples) // hop)
        return (samples + (hop // 2 if self.type in KALDI else hop - 1)) // hop

    @property
    def frame_samples(self) -> int:
        return int(self.sample_rate * self.frame_ms / 1000)

    @property
    def fft_size(self) -> int:
        """The frame length in samples, rounded up to a power of two."""
        return 1 << (self.frame_samples - 1).bit_length()

    @property
    def hop_samples(self) -> int:
        return int(self.sample_rate * self.hop_ms / 1000)

    @property
    def top_hz(self) -> float:
        """The upper edge of the last mel bin: `high_hz` as an absolute frequency."""
        return self.high_hz if self.high_hz > 0 else self.sample_rate / 2 + self.high_hz

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.low_hz < self.top_hz <= self.sample_rate / 2:
            raise ValueError(
                f"the mel bins would span {self.low_hz:g} to {self.top_hz:g} Hz. Set "
                f"features.low_hz and high_hz to a rising range within {self.sample_rate / 2:g} Hz."
            )
        if self.hop_ms > self.frame_ms:
            raise ValueError("frames would skip audio. Keep features.hop_ms within frame_ms.")
        if self.type != "mfcc" and self.is_unusual("cepstra", "use_energy"):
            raise ValueError("features.cepstra and use_energy need features.type=mfcc.")
        if self.dimension > self.bins:
            raise ValueError("keep features.cepstra within features.bins.")
        if self.type not in KALDI and self.snip_edges:
            raise ValueError("NVIDIA's frames are centred. Unset features.snip_edges.")
        if self.type == "tacotron" and (self.preemphasis, self.scale) != (0, 1):
            raise ValueError("Tacotron2's features need features.preemphasis=0 and scale=1.")
        if self.type != "tacotron" and self.log_base != "e":
            raise ValueError("features.log_base needs features.type=tacotron.")
        if len(set(self.speeds)) < len(self.speeds):
            raise ValueError("features.speeds repeats a speed. List each once.")
        return self


@dataclass(frozen=True)
class WaveformSettings:
    """The front end of a model that takes the waveform itself: each sample is a frame of one value.

    It offers what batching and inference ask of `FeatureSettings`.
    """

    sample_rate: int
    dimension: ClassVar[int] = 1
    frame_samples: ClassVar[int] = 1
    hop_samples: ClassVar[int] = 1
    speeds: ClassVar[tuple[float, ...]] = (1.0,)  # `augment.speed` perturbs it on the fly

    @property
    def hop_ms(self) -> float:
        return 1000 / self.sample_rate

    def frame_count(self, samples: Count) -> Count:
        return samples


FrontEndSettings = FeatureSettings | WaveformSettings


class CmvnSettings(Settings):
    """Cepstral mean and variance normalisation (CMVN) of the features."""

    scope: Literal["global", "speaker", "utterance"] = "global"
    """What the mean and variance are computed over: the training set, each speaker or each
    utterance. Where the speaker is unknown, as in an export, `speaker` acts as `utterance`."""
    utterance_mean: bool = False
    """Subtract each utterance's own mean before the global statistics apply. This cancels the
    microphone and the gain, and needs the whole utterance."""
    file: str = ""
    """Read the statistics from this Kaldi or WeNet CMVN file, instead of computing them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.utterance_mean and self.scope != "global":
            raise ValueError(f"with cmvn.scope={self.scope}, set cmvn.utterance_mean=false.")
        if self.file and self.scope == "utterance":
            raise ValueError("an utterance's statistics come from itself. Unset cmvn.file.")
        return self
