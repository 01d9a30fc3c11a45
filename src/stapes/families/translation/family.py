"""What the stages ask of the translation family."""

from typing import Any

from stapes.families.translation.config import DecodeSettings
from stapes.families.translation.model import TranslationModel
from stapes.families.translation.task import TranslationTask
from stapes.families.translation.translator import SpeechTranslator, TextTranslator, Turn
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_model = TranslationModel
build_task = TranslationTask


def assemble(
    network: TranslationModel,
    recipe: Any,
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    guide: Guide,
) -> TextTranslator | SpeechTranslator:
    turn = Turn(network, vocabulary, decode, guide)
    if recipe.model.speech:
        return SpeechTranslator(turn, recipe.features, recipe.cmvn.scope)
    return TextTranslator(turn)
