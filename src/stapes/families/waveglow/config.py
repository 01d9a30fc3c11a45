"""WaveGlow's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stapes.config import Formerly, Settings
from stapes.errors import StapesError
from stapes.families import NO_PICTURES, NOT_FOR_SEGMENTS
from stapes.synthesis.config import (
    NOT_FOR_FRAMES,
    VocodingSettings,
    VoicedSettings,
    check_vocoding,
    check_voices,
)

METRIC = "mel_mae"


class ValidationSettings(Settings):
    sigma: Annotated[float, Field(ge=0), Formerly(0.6)] = 0.6
    """The deviation of the noise from which each epoch's `mel_mae` and `mel_mse` are made. The
    scores of the trained model are made with `decode.sigma`."""


class ModelSettings(VoicedSettings):
    group: int = Field(8, ge=2, multiple_of=2)
    """Samples that are folded into channels."""
    flows: int = Field(12, ge=1)
    """Number of flows."""
    exit_every: int = Field(4, ge=1)
    """Some channels leave after every this many flows."""
    exit_channels: int = Field(2, ge=0, multiple_of=2)
    """How many leave."""
    width: int = Field(256, ge=1)
    """Width of each flow's WaveNet."""
    layers: int = Field(8, ge=1, le=16)
    """Its layers, whose dilations double."""
    upsampled: int = Field(80, ge=1)
    """Channels of the mel frames at the rate of the samples."""
    preemphasis: float = Field(0, ge=0, le=0.99)
    """The flow models audio that is filtered with this coefficient, and synthesis undoes that."""
    recompute: bool = False
    """Save memory: keep only each flow's input, and compute the rest again for the gradient."""
    validation: ValidationSettings = ValidationSettings()

    def channels_of(self, flow: int) -> int:
        return self.group - flow // self.exit_every * self.exit_channels

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.channels_of(self.flows - 1) < 2:
            raise ValueError("no channels reach the last flow. Raise model.group or exit_every.")
        return self


class LossSettings(Settings):
    sigma: float = Field(1, gt=0)
    """The deviation of the noise that training maps the audio to."""


DecodeSettings = VocodingSettings


def unused(model: ModelSettings) -> Sequence[str]:
    return *NOT_FOR_SEGMENTS, *NOT_FOR_FRAMES, "features.speeds"


def idle(recipe: Any) -> Mapping[str, str]:
    if not recipe.model.exit_channels:
        reason = "no channels leave. Remove it, or set model.exit_channels."
        return {**NO_PICTURES, "model.exit_every": reason}
    if recipe.model.exit_every >= recipe.model.flows:
        reason = "the flows end before the first exit. Remove it, or lower model.exit_every."
        return {**NO_PICTURES, "model.exit_channels": reason}
    return NO_PICTURES


def check(recipe: Any) -> None:
    check_vocoding(recipe, has_vocoder=True)
    check_voices(recipe)
    if recipe.vocab.type != "none":
        raise StapesError("a vocoder reads no text. Set vocab.type=none.")
    if (hop := recipe.features.hop_samples) % recipe.model.group:
        raise StapesError(f"a hop has {hop} samples. Set model.group to a divisor of that.")
