"""Building a translator, its task and its beam search."""

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.families.translation.config import DecodeSettings, TranslationFamily
from stapes.families.translation.model import TranslationModel
from stapes.families.translation.task import TranslationTask
from stapes.families.translation.translator import (
    SpeechTranslator,
    TextTranslator,
    TranslationSearch,
)


class TranslationBuilder(Builder[DecodeSettings]):
    """Builds a `TranslationModel`, its task, and a translator of text or of speech."""

    model: TranslationModel

    def __init__(self, family: TranslationFamily, materials: Materials) -> None:
        self.family, self.materials = family, materials
        self.model = TranslationModel(family.model, family.loss, materials)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> TranslationTask:
        return TranslationTask(self.model, self.family, corpus)

    def for_inference(
        self, decode: DecodeSettings, helpers: Helpers
    ) -> TextTranslator | SpeechTranslator:
        fusion = helpers.fusion_scorer(decode, self.materials.tokenizer)
        search = TranslationSearch(self.model, self.materials, decode, fusion)
        if self.family.input == "text":
            return TextTranslator(search)
        return SpeechTranslator(search, self.family.features, self.family.cmvn.scope)
