"""What the stages ask of the attention family."""

from typing import Any

from torch import nn

from stapes.errors import StapesError
from stapes.families.attention.config import DecodeSettings
from stapes.families.attention.conversation import ConversationRecogniser
from stapes.families.attention.model import AttentionModel
from stapes.families.attention.rescoring import Rescoring
from stapes.families.attention.task import AttentionTask
from stapes.families.attention.wenet import WenetRecogniser, suits_runtime
from stapes.recognition.recogniser import Recogniser
from stapes.search.attention import AttentionBeam
from stapes.search.ctc import CtcFollower, CtcGreedy, CtcPrefixBeam
from stapes.search.guide import Guide
from stapes.text.vocabulary import Vocabulary

build_model = AttentionModel
build_task = AttentionTask


def assemble(
    network: AttentionModel,
    recipe: Any,
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    guide: Guide,
) -> Recogniser:
    search = build_search(network, decode, guide)
    kind: type[Recogniser] = WenetRecogniser if suits_runtime(recipe) else Recogniser
    if recipe.model.decoder.remembers and isinstance(search, AttentionBeam | Rescoring):
        kind = ConversationRecogniser
    return kind(recipe.features, network, search, vocabulary.spellings, decode)


def build_search(network: AttentionModel, decode: DecodeSettings, guide: Guide) -> nn.Module:
    ctc = network.ctc
    method, beam = decode.method_for(ctc is not None), decode.beam
    if ctc is None or method == "attention":
        return AttentionBeam(network.decoder, beam, guide)
    if method == "joint":
        return AttentionBeam(network.decoder, beam, guide, ctc, decode.ctc_weight)
    if method == "ctc_greedy":
        return CtcGreedy(ctc)
    prefix_beam = CtcPrefixBeam(ctc, beam, guide)
    if method == "ctc_prefix_beam":
        return prefix_beam
    reverse = network.reverse_weight if decode.reverse_weight == "auto" else decode.reverse_weight
    return Rescoring(network, prefix_beam, decode.ctc_weight, reverse)


def build_follower(network: AttentionModel, decode: DecodeSettings) -> CtcFollower:
    if network.ctc is None:
        raise StapesError("a stream needs a CTC head. Train the model with loss.ctc_weight.")
    return CtcFollower(network.ctc)
