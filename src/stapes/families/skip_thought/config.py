"""The sentence encoder's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from stapes.config import Settings
from stapes.families import FOR_RUNNING_TEXT, FOR_SPEECH, FOR_SUBTASKS, FOR_TRANSLATION, NO_PICTURES
from stapes.search.config import DecodingSettings

METRIC = "perplexity"


class ModelSettings(Settings):
    embedding: int = Field(128, ge=1)
    """Width of the tokens' embedding."""
    width: int = Field(256, ge=1)
    """Width of the encoder, and so of a sentence's vector, and of the two decoders."""
    layers: int = Field(1, ge=1)
    """Layers of each decoder."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on the embedding and after each layer."""


class LossSettings(Settings):
    smoothing: float = Field(0, ge=0, lt=1)
    """The probability that the target shares among the wrong tokens, in training."""


class DecodeSettings(DecodingSettings):
    neighbours: bool = True
    """Predict each sentence from its own neighbours, or else from those of a distant sentence. The
    gap between the two scores is what the vectors know."""


def unused(model: ModelSettings) -> Sequence[str]:
    return *FOR_SPEECH, *FOR_RUNNING_TEXT, *FOR_SUBTASKS, *FOR_TRANSLATION


def idle(recipe: Any) -> Mapping[str, str]:
    return NO_PICTURES


def check(recipe: Any) -> None:
    recipe.decode.variants()
