"""Settings of the `features` and `cmvn` stages."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings

Speed = Annotated[float, Field(ge=0.5, le=2)]
KALDI = ("fbank", "mfcc")


class FeatureSettings(Settings):
    """The defaults are the ones that sherpa-onnx computes for a transducer."""

    type: Literal["fbank", "mfcc", "nvidia", "tacotron"] = "fbank"
    """Kaldi's fbank or MFCC, the log mel of NVIDIA's Jasper and MLPerf's RNN-T, or Tacotron2's log
    mel of magnitudes, from which speech can be made."""
    sample_rate: int = Field(16000, ge=4000, le=192000)
    """Audio is resampled to this rate, in Hz."""
    bins: int = Field(80, ge=8)
    """Number of mel bins."""
    cepstra: int = Field(13, ge=4)
    """`mfcc`: number of coefficients."""
    use_energy: bool = True
    """`mfcc`: put the frame's log energy in place of the first."""
    frame_ms: float = Field(25, ge=2, le=200)
    """Length of a frame, in milliseconds."""
    hop_ms: float = Field(10, ge=1)
    """Distance between frames, in milliseconds."""
    low_hz: float = Field(20, ge=0)
    """Lower edge of the first mel bin."""
    high_hz: float = -400
    """Upper edge of the last mel bin; zero or less counts down from half the sample rate."""
    window: Literal["povey", "hamming", "hanning"] = "povey"
    """The window over each frame."""
    preemphasis: float = Field(0.97, ge=0, le=1)
    """Pre-emphasis coefficient."""
    snip_edges: bool = False
    """Keep only whole frames, as Kaldi does by default, instead of mirroring the ends."""
    scale: float = Field(1, gt=0)
    """Samples in [-1, 1] are multiplied by this first. Kaldi and WeNet use 32768."""
    log_base: Literal["e", 10] = "e"
    """`tacotron`: NVIDIA takes the natural logarithm, and ESPnet that to base 10."""
    speeds: tuple[Speed, ...] = Field((1.0,), min_length=1)
    """Training audio is stored once at each speed, and every epoch draws one copy."""
    max_stored: int = Field(0, ge=0)
    """Store only this many training utterances, for CMVN, and compute features during training; 0
    stores all."""

    @property
    def dimension(self) -> int:
        return self.cepstra if self.type == "mfcc" else self.bins

    def frame_count(self, samples: Any) -> Any:
        """For a number of samples, or an array of them."""
        hop = self.hop_samples
        if self.snip_edges:
            return (samples >= self.frame_samples) * (1 + (samples - self.frame_samples) // hop)
        return (samples + (hop // 2 if self.type in KALDI else hop - 1)) // hop

    @property
    def frame_samples(self) -> int:
        return int(self.sample_rate * self.frame_ms / 1000)

    @property
    def fft_size(self) -> int:
        return 1 << (self.frame_samples - 1).bit_length()

    @property
    def hop_samples(self) -> int:
        return int(self.sample_rate * self.hop_ms / 1000)

    @property
    def top_hz(self) -> float:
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


class CmvnSettings(Settings):
    scope: Literal["global", "speaker", "utterance"] = "global"
    """Whose mean and variance are removed. Where the speaker is unknown, as in an export,
    `speaker` takes the utterance's."""
    utterance_mean: bool = False
    """Subtract each utterance's own mean before the global statistics apply. This cancels the
    microphone and the gain, and needs the whole utterance."""
    file: str = ""
    """Take the statistics from this file of Kaldi's or WeNet's, instead of gathering them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.utterance_mean and self.scope != "global":
            raise ValueError(f"with cmvn.scope={self.scope}, set cmvn.utterance_mean=false.")
        if self.file and self.scope == "utterance":
            raise ValueError("an utterance's statistics come from itself. Unset cmvn.file.")
        return self
