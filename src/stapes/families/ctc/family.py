"""What the stages ask of the CTC family."""

from typing import Any

from torch import nn

from stapes.families import Materials
from stapes.families.ctc.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.ctc.model import CtcModel
from stapes.families.ctc.task import CtcTask
from stapes.recognition.recogniser import Recogniser
from stapes.search.ctc import CtcFollower, CtcGreedy, CtcPrefixBeam
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_task = CtcTask


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> CtcModel:
    return CtcModel(model, loss, materials.cmvn, len(materials.vocabulary))


def assemble(
    network: CtcModel, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, guide: Guide
) -> Recogniser:
    search = build_search(network, decode, guide)
    return Recogniser(recipe.features, network, search, vocabulary.spellings, decode)


def build_search(network: CtcModel, decode: DecodeSettings, guide: Guide) -> nn.Module:
    if decode.is_greedy:
        return CtcGreedy(network.ctc)
    return CtcPrefixBeam(network.ctc, decode.beam, guide)


def build_follower(network: CtcModel, decode: DecodeSettings) -> CtcFollower:
    return CtcFollower(network.ctc)
