"""Building a sentence encoder, its task and its embedder."""

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.families.skip_thought.config import DecodeSettings, SkipThoughtFamily
from stapes.families.skip_thought.embedder import Embedder
from stapes.families.skip_thought.model import SkipThought
from stapes.families.skip_thought.task import SkipThoughtTask
from stapes.text.tokenizer import single_boundary_id


class SkipThoughtBuilder(Builder[DecodeSettings]):
    model: SkipThought

    def __init__(self, family: SkipThoughtFamily, materials: Materials) -> None:
        tokenizer = materials.tokenizer
        boundary_id = single_boundary_id(tokenizer, "a skip-thought model")
        self.family, self.model = family, SkipThought(family.model, len(tokenizer), boundary_id)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> SkipThoughtTask:
        return SkipThoughtTask(self.model, self.family.loss, corpus.sentences(self.family.batch))

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> Embedder:
        return Embedder(self.model, decode.neighbours)
