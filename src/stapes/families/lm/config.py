"""The language model's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from stapes.config import Settings
from stapes.families import FOR_ANY_ORDER, FOR_SPEECH, FOR_SUBTASKS, FOR_TRANSLATION, NO_PICTURES
from stapes.nn.language.config import LanguageModelSettings
from stapes.search.config import DecodingSettings

METRIC = "perplexity"
ModelSettings = LanguageModelSettings


class LossSettings(Settings):
    smoothing: float = Field(0, ge=0, lt=1)
    """The probability that the target shares among the wrong tokens, in training."""


class DecodeSettings(DecodingSettings):
    context: Literal["document", "sentence"] = "document"
    """Whether a sentence is scored after the earlier ones of its document, or alone."""


def unused(model: ModelSettings) -> Sequence[str]:
    for_sentences = (
        "batch.utterances",
        "batch.fewest",
        "batch.min_tokens",
        "batch.max_tokens",
        *FOR_ANY_ORDER,
    )
    return *FOR_SPEECH, *FOR_SUBTASKS, *FOR_TRANSLATION, *for_sentences


def idle(recipe: Any) -> Mapping[str, str]:
    return NO_PICTURES


def check(recipe: Any) -> None:
    recipe.decode.variants()
