"""What the stages ask of the language models."""

from typing import Any

from stapes.families import Materials
from stapes.families.lm.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.lm.scorer import Scorer
from stapes.families.lm.task import LanguageTask
from stapes.nn.language.model import LanguageModel
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_task = LanguageTask


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> LanguageModel:
    return LanguageModel(model, len(materials.vocabulary))


def assemble(
    network: LanguageModel,
    recipe: Any,
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    guide: Guide,
) -> Scorer:
    return Scorer(network, alone=decode.context == "sentence")
