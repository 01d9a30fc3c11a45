"""Building a language model, its task and its scorer."""

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.families.lm.config import DecodeSettings, LanguageModelFamily
from stapes.families.lm.scorer import Scorer
from stapes.families.lm.task import LanguageTask
from stapes.nn.language.model import LanguageModel
from stapes.pretrained.weights import PublishedWeights
from stapes.text.tokenizer import single_boundary_id


class LanguageModelBuilder(Builder[DecodeSettings]):
    model: LanguageModel

    def __init__(self, family: LanguageModelFamily, materials: Materials) -> None:
        tokenizer = materials.tokenizer
        boundary_id = single_boundary_id(tokenizer, "a language model")
        self.family, self.model = family, LanguageModel(family.model, len(tokenizer), boundary_id)

    def load_base(self, weights: PublishedWeights) -> None:
        """The model of `tokenizer_of` gives no weights."""
        self.new_weights = self.model.state_dict().keys()

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> LanguageTask:
        family = self.family
        return LanguageTask(
            self.model, family.model, family.loss, corpus.running_text(family.batch)
        )

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> Scorer:
        return Scorer(self.model, alone=decode.context == "sentence")
