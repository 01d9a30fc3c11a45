"""Tacotron2's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from stapes.errors import StapesError
from stapes.families import NOT_FOR_SPEAKING
from stapes.synthesis.config import (
    NOT_FOR_FRAMES,
    FrameDecoderSettings,
    FrameLossSettings,
    SpeakingSettings,
    VoicedSettings,
    check_speaking,
)

METRIC = "mcd"


class ModelSettings(VoicedSettings):
    width: int = Field(512, ge=2, multiple_of=2)
    """Width of the tokens' embedding, and of the encoder."""
    convolutions: int = Field(3, ge=0)
    """Convolutions before the encoder's BLSTM."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout after each."""
    decoder: FrameDecoderSettings = FrameDecoderSettings()


LossSettings = FrameLossSettings


class DecodeSettings(SpeakingSettings):
    max_ratio: float = Field(20, gt=0)
    """A decoder that has not stopped is cut off at this many frames for each token."""


def unused(model: ModelSettings) -> Sequence[str]:
    return *NOT_FOR_SPEAKING, *NOT_FOR_FRAMES, "batch.segment_seconds"


def idle(recipe: Any) -> Mapping[str, str]:
    found = recipe.model.decoder.idle()
    if not recipe.model.convolutions:
        found["model.dropout"] = "there are no convolutions. Remove it, or set model.convolutions."
    return dict(found)


def check(recipe: Any) -> None:
    check_speaking(recipe)
    if recipe.vocab.type == "none":
        raise StapesError("Tacotron2 reads text. Set vocab.type=char.")
    if recipe.prepare.text.lexicon:
        raise StapesError(
            "a bundle holds no lexicon, so this model could not read text. Unset "
            "prepare.text.lexicon; to train on phones, write the transcripts in them."
        )


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    return 1
