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
from stapes.pretrained.encoder import pretrained_encoder_in
from stapes.pretrained.weights import PublishedWeights


class TranslationBuilder(Builder[DecodeSettings]):
    """Builds a `TranslationModel`, its task, and a translator of text or of speech."""

    model: TranslationModel

    def __init__(self, family: TranslationFamily, materials: Materials) -> None:
        self.family, self.materials = family, materials
        self.model = TranslationModel(family.model, family.loss, materials)

    def load_base(self, weights: PublishedWeights) -> None:
        encoder = pretrained_encoder_in(self.model)
        assert encoder
        encoder.load(weights)
        name = next(name for name, part in self.model.named_modules() if part is encoder)
        self.new_weights = {
            key for key in self.model.state_dict() if not key.startswith(f"{name}.")
        }

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> TranslationTask:
        return TranslationTask(self.model, self.family, corpus)

    def for_inference(
        self, decode: DecodeSettings, helpers: Helpers
    ) -> TextTranslator | SpeechTranslator:
        fusion = helpers.fusion_scorer(decode, self.materials.tokenizer)
        search = TranslationSearch(self.model, self.materials, decode, fusion)
        if self.family.input == "text":
            return TextTranslator(search)
        return SpeechTranslator(search, self.materials.front_end, self.family.cmvn.scope)
