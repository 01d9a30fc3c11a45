"""What the stages ask of the transducer family."""

from typing import Any

from torch import nn

from stapes.families import Materials
from stapes.families.transducer.beam import BeamSearch
from stapes.families.transducer.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.transducer.greedy import GreedyFollower, GreedySearch
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.task import TransducerTask
from stapes.recognition.recogniser import Recogniser
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_task = TransducerTask


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> Transducer:
    return Transducer(model, loss, materials.cmvn, len(materials.vocabulary))


def assemble(
    network: Transducer, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, guide: Guide
) -> Recogniser:
    search = build_search(network, decode, guide)
    return Recogniser(recipe.features, network, search, vocabulary.spellings, decode)


def build_search(network: Transducer, decode: DecodeSettings, guide: Guide) -> nn.Module:
    if decode.is_greedy:
        return GreedySearch(network, decode)
    ctc_weight = 0.5 if decode.ctc_weight == "auto" else decode.ctc_weight
    return BeamSearch(network, decode.beam, guide, ctc_weight)


def build_follower(network: Transducer, decode: DecodeSettings) -> GreedyFollower:
    return GreedyFollower(network, decode)
