"""Building a CTC model and its task. It has the default searches: greedy and prefix beam."""

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Materials, NamedModels, RecogniserBuilder
from stapes.families.ctc.config import CtcFamily
from stapes.families.ctc.model import CtcModel, CtcTask
from stapes.recognition.heads import Heads


class CtcBuilder(RecogniserBuilder):
    model: CtcModel

    def __init__(self, family: CtcFamily, materials: Materials) -> None:
        model = CtcModel(family.model, materials.cmvn, materials.tokenizer)
        super().__init__(model, Heads(model.ctc), materials)
        self.family = family

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> CtcTask:
        return CtcTask(self.model, self.family, corpus.utterances(self.family.batch))
