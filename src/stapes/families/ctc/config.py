"""The CTC family's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from stapes.families import FOR_SUBTASKS, NO_PICTURES, NOT_FOR_RECOGNISERS
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.search.config import SearchSettings

METRIC = "wer"


class ModelSettings(SpeechModelSettings):
    predicts_unknown: bool = True
    """Without an output for `<unk>`, as in Jasper, that token is dropped from the targets."""


LossSettings = CtcLossSettings
DecodeSettings = SearchSettings


def unused(model: ModelSettings) -> Sequence[str]:
    return *NOT_FOR_RECOGNISERS, *FOR_SUBTASKS


def idle(recipe: Any) -> Mapping[str, str]:
    return NO_PICTURES


def check(recipe: Any) -> None:
    recipe.decode.checked_searches(recipe.model)


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    return model.fewest_frames(ctc_frames(tokens))
