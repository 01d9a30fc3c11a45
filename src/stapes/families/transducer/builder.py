"""Building a transducer, its task and its searches."""

from torch import nn

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Materials, NamedModels, RecogniserBuilder
from stapes.families.transducer.config import DecodeSettings, TransducerFamily
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.search import BeamSearch, GreedySearch, StreamingGreedySearch
from stapes.families.transducer.task import TransducerTask
from stapes.recognition.heads import Heads, TransducerHead
from stapes.search.fusion import FusionScorer


class TransducerBuilder(RecogniserBuilder[DecodeSettings]):
    """Builds a `Transducer`, its task, and its greedy, beam and streaming searches."""

    model: Transducer

    def __init__(self, family: TransducerFamily, materials: Materials) -> None:
        vocab_size, blank_id = len(materials.tokenizer), materials.tokenizer.blank_id
        model = Transducer(family.model, family.loss, materials.cmvn, vocab_size, blank_id)
        head = TransducerHead(model.to_joiner, model.predictor, model.activation, model.output)
        super().__init__(model, Heads(model.ctc, head), materials)
        self.family = family

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> TransducerTask:
        return TransducerTask(self.model, self.family, corpus.utterances(self.family.batch))

    def search(self, decode: DecodeSettings, fusion: FusionScorer) -> nn.Module:
        if decode.is_greedy:
            return GreedySearch(self.model, decode, decode.blank_penalty)
        ctc_weight = 0.5 if decode.ctc_weight == "auto" else decode.ctc_weight
        return BeamSearch(self.model, decode.beam, fusion, ctc_weight, decode.blank_penalty)

    def streaming_search(self, decode: DecodeSettings) -> StreamingGreedySearch:
        return StreamingGreedySearch(self.model, decode, decode.blank_penalty)
