"""The CTC family's sections of a recipe."""

from collections.abc import Sequence

from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.search.config import SearchSettings


class ModelSettings(SpeechModelSettings):
    predicts_unknown: bool = True
    """Without an output for `<unk>`, as in Jasper, that token is dropped from the targets."""


LossSettings = CtcLossSettings
DecodeSettings = SearchSettings


def check(model: ModelSettings, loss: LossSettings, decode: DecodeSettings) -> None:
    decode.checked_searches(model)


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    return model.fewest_frames(ctc_frames(tokens))
