"""The WaveGlow family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from stapes.batching.config import SegmentBatchSettings
from stapes.config import Formerly, Settings
from stapes.errors import StapesError
from stapes.families.base import Family
from stapes.synthesis.config import (
    VocodingSettings,
    VoicedSettings,
    check_vocoding,
    check_voices,
)

if TYPE_CHECKING:
    from stapes.families.building import Materials, VocoderBuilder


class ValidationSettings(Settings):
    sigma: Annotated[float, Field(ge=0), Formerly(0.6)] = 0.6
    """Standard deviation of the noise from which validation generates audio, for each epoch's
    `mel_mae` and `mel_mse`. The trained model is scored with `decode.sigma`."""


class ModelSettings(VoicedSettings):
    group: int = Field(8, ge=2, multiple_of=2)
    """The number of consecutive samples that are squeezed into channels (WaveGlow's `n_group`)."""
    flows: int = Field(12, ge=1)
    """Number of flow steps, each an invertible 1×1 convolution and an affine coupling layer."""
    exit_every: int = Field(4, ge=1)
    """Early outputs: some channels leave the flow after every this many steps (WaveGlow's
    `n_early_every`)."""
    exit_channels: int = Field(2, ge=0, multiple_of=2)
    """The number of channels in each early output (WaveGlow's `n_early_size`)."""
    width: int = Field(256, ge=1)
    """Channels of the WaveNet in each coupling layer."""
    layers: int = Field(8, ge=1, le=16)
    """Layers of each WaveNet. The dilation doubles from one layer to the next."""
    upsampled: int = Field(80, ge=1)
    """Channels of the mel spectrogram after it is upsampled to the audio's sample rate."""
    preemphasis: float = Field(0, ge=0, le=0.99)
    """The pre-emphasis coefficient. The flow models `x[t] - preemphasis × x[t - 1]`, and synthesis
    undoes that filter."""
    normalise: Annotated[bool, Formerly(False)] = False
    """Scale the audio, after pre-emphasis, by a fixed gain that gives the training set an RMS of 1.
    Speech is some 50 times quieter than the prior, which the flow would otherwise have to learn."""
    recompute: bool = False
    """Gradient (activation) checkpointing, to save memory: keep only each flow step's input, and
    recompute the rest in the backward pass."""
    validation: ValidationSettings = ValidationSettings()

    def channels_of(self, flow: int) -> int:
        """The channels that reach this flow step, counted from 0 at the audio's end."""
        return self.group - flow // self.exit_every * self.exit_channels

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.channels_of(self.flows - 1) < 2:
            raise ValueError("no channels reach the last flow. Raise model.group or exit_every.")
        return self


class LossSettings(Settings):
    sigma: float = Field(1, gt=0)
    """Standard deviation of the Gaussian prior, to which training maps the audio as z. The loss is
    `z² / (2 × sigma²) - log-determinant`, averaged over the samples."""
    mel_weight: Annotated[float, Field(ge=0), Formerly(0)] = 0
    """Weight of a spectral loss on audio that the flow generates during training, as in WG-WaveNet:
    the L1 distance from the recording's log-mel spectrograms, at three resolutions. A small model
    gains much from it, and each step runs the flow both ways."""


class WaveGlowFamily(Family[ModelSettings, LossSettings, VocodingSettings, SegmentBatchSettings]):
    """A neural vocoder, from mel frames to a waveform (Prenger et al., 2019)."""

    input = "features"
    output = "speech"
    metric = "mel_mae"
    roles = ("vocoder",)
    augmentations = ()

    def idle(self) -> Mapping[str, str]:
        if not self.model.exit_channels:
            return {"model.exit_every": "no channels leave. Remove it, or set model.exit_channels."}
        if self.model.exit_every >= self.model.flows:
            reason = "the flows end before the first exit. Remove it, or lower model.exit_every."
            return {"model.exit_channels": reason}
        return {}

    def check(self) -> None:
        check_vocoding(self.features, self.decode, has_vocoder=True)
        check_voices(self.model, self.vocab)
        if self.vocab.type != "none":
            raise StapesError("a vocoder reads no text. Set vocab.type=none.")
        if (hop := self.features.hop_samples) % self.model.group:
            raise StapesError(f"a hop has {hop} samples. Set model.group to a divisor of that.")
        self.refuse("features.speeds", "cmvn.scope", "cmvn.utterance_mean")

    def build(self, materials: Materials) -> VocoderBuilder:
        from stapes.families.waveglow.builder import WaveGlowBuilder

        return WaveGlowBuilder(self, materials)
