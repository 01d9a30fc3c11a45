"""Building a Parakeet transducer from its published files, with its task and its searches."""

from copy import deepcopy
from itertools import chain

from torch import nn

from stapes.batching.corpus import TrainingCorpus
from stapes.errors import StapesError
from stapes.families.building import Helpers, Materials, NamedModels, RecogniserBuilder
from stapes.families.parakeet.config import DecodeSettings, ParakeetFamily
from stapes.families.parakeet.model import Parakeet, TransducerConfig
from stapes.families.parakeet.search import BeamSearch, GreedySearch
from stapes.families.parakeet.task import ParakeetTask
from stapes.nn.int8 import quantise_linear_layers
from stapes.pretrained.parakeet import FastConformer
from stapes.pretrained.weights import PublishedWeights
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser
from stapes.search.fusion import FusionScorer


class ParakeetBuilder(RecogniserBuilder[DecodeSettings]):
    """Builds a `Parakeet`, its task, and its greedy and beam searches."""

    model: Parakeet

    def __init__(self, family: ParakeetFamily, materials: Materials) -> None:
        base = materials.base
        assert base, "build the model through its Blueprint"
        if base.model_type not in ("parakeet_tdt", "parakeet_rnnt"):
            raise StapesError(
                f"model.pretrained: {base.name} is a {base.model_type} model, and no Parakeet "
                "transducer. To use its encoder, give it to train_ctc_pretrained or "
                "train_rnnt_pretrained, as model.encoder.pretrained."
            )
        model = Parakeet(family.model, base.read(TransducerConfig), materials.cmvn)
        for name in ("sigma", "omega"):
            if not model.durations and getattr(family.loss, name) and family.loss.is_unusual(name):
                raise StapesError(f"loss.{name} is for a TDT, which {base.name} is not. Remove it.")
        super().__init__(model, Heads(transducer=model.head), materials)
        self.family = family

    def load_base(self, weights: PublishedWeights) -> None:
        super().load_base(weights)
        for name in ("encoder_projector", "decoder", "joint"):
            weights.load_into(self.model.get_submodule(name), f"{name}.{{}}".format)
        self.new_weights = {name for name in self.new_weights if name not in weights}

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> ParakeetTask:
        return ParakeetTask(self.model, self.family, corpus.utterances(self.family.batch))

    def search(self, decode: DecodeSettings, fusion: FusionScorer) -> nn.Module:
        if decode.is_greedy:
            return GreedySearch(self.model.head)
        return BeamSearch(self.model.head, decode.beam, fusion)

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> Recogniser:
        recogniser = super().for_inference(decode, helpers)
        if decode.int8 and self.model.joint.head.weight.is_cpu:
            # A copy of the modules that shares the tensors, so the model itself stays in floats.
            tensors = chain(self.model.parameters(), self.model.buffers())
            recogniser.model = deepcopy(self.model, {id(tensor): tensor for tensor in tensors})
            assert isinstance(recogniser.model.encoder, FastConformer)
            quantise_linear_layers(recogniser.model.encoder.layers)
        return recogniser
