"""The speech autoencoders' sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from stapes.errors import StapesError
from stapes.families import FOR_TRANSCRIPTS, NOT_FOR_SPEAKING
from stapes.nn.config import SpeechModelSettings
from stapes.spans import Ramp
from stapes.synthesis.config import (
    NOT_FOR_FRAMES,
    FrameDecoderSettings,
    FrameLossSettings,
    SpeakingSettings,
    VoicedSettings,
    check_speaking,
)

METRIC = "mcd"


class ModelSettings(SpeechModelSettings, VoicedSettings):
    latent: int = Field(0, ge=0)
    """Project the encoder's output to this width, and normalise it; 0 to take it as it is."""
    decoder: FrameDecoderSettings = FrameDecoderSettings()
    discriminator: int = Field(0, ge=0)
    """Width of the classifier that looks for the voice in each frame of the latent; 0 for none."""
    discriminator_dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout in it."""


class LossSettings(FrameLossSettings):
    adversary: Ramp = Ramp()
    """Weight of the encoder's loss for misleading the discriminator."""


class DecodeSettings(SpeakingSettings):
    max_ratio: float = Field(2, gt=0)
    """A decoder that has not stopped is cut off at this many times the input's length."""


def unused(model: ModelSettings) -> Sequence[str]:
    adversarial = () if model.discriminator else ("model.discriminator_dropout", "loss.adversary")
    return (
        *NOT_FOR_SPEAKING,
        *NOT_FOR_FRAMES,
        *FOR_TRANSCRIPTS,
        "batch.segment_seconds",
        *adversarial,
    )


def idle(recipe: Any) -> Mapping[str, str]:
    return dict(recipe.model.decoder.idle())


def check(recipe: Any) -> None:
    check_speaking(recipe)
    if recipe.vocab.type != "none":
        raise StapesError("an autoencoder reads no text. Set vocab.type=none.")
    if recipe.model.discriminator and not recipe.model.voice_width:
        raise StapesError(
            "model.discriminator looks for voices. Set model.voice_width and vocab.voices."
        )


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    return 1
