"""What the stages ask of the attention family."""

from typing import Any

from torch import nn

from stapes.errors import StapesError
from stapes.families.attention.beam import AttentionBeam
from stapes.families.attention.config import DecodeSettings
from stapes.families.attention.model import AttentionModel
from stapes.families.attention.rescoring import Rescoring
from stapes.families.attention.task import AttentionTask
from stapes.families.attention.wenet import WenetRecogniser, suits_runtime
from stapes.recognition.recogniser import Recogniser
from stapes.search.ctc import CtcFollower, CtcGreedy, CtcPrefixBeam
from stapes.search.hotwords import Hotwords

build_model = AttentionModel
build_task = AttentionTask


def build_search(network: AttentionModel, decode: DecodeSettings, hotwords: Hotwords) -> nn.Module:
    ctc = network.ctc
    method, beam, bonus = decode.method_for(ctc is not None), decode.beam, decode.length_bonus
    if ctc is None or method == "attention":
        return AttentionBeam(network.decoder, beam, hotwords, bonus)
    if method == "joint":
        return AttentionBeam(network.decoder, beam, hotwords, bonus, ctc, decode.ctc_weight)
    if method == "ctc_greedy":
        return CtcGreedy(ctc)
    prefix_beam = CtcPrefixBeam(ctc, beam, hotwords)
    if method == "ctc_prefix_beam":
        return prefix_beam
    reverse = network.reverse_weight if decode.reverse_weight == "auto" else decode.reverse_weight
    return Rescoring(network, prefix_beam, decode.ctc_weight, reverse)


def build_follower(network: AttentionModel, decode: DecodeSettings) -> CtcFollower:
    if network.ctc is None:
        raise StapesError("a stream needs a CTC head. Train the model with loss.ctc_weight.")
    return CtcFollower(network.ctc)


def recogniser_class(recipe: Any) -> type[Recogniser]:
    return WenetRecogniser if suits_runtime(recipe) else Recogniser
