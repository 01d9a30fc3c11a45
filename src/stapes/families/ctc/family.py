"""What the stages ask of the CTC family."""

from torch import nn

from stapes.families.ctc.config import DecodeSettings
from stapes.families.ctc.model import CtcModel
from stapes.families.ctc.task import CtcTask
from stapes.search.ctc import CtcFollower, CtcGreedy, CtcPrefixBeam
from stapes.search.hotwords import Hotwords

build_model = CtcModel
build_task = CtcTask


def build_search(network: CtcModel, decode: DecodeSettings, hotwords: Hotwords) -> nn.Module:
    if decode.is_greedy:
        return CtcGreedy(network.ctc)
    return CtcPrefixBeam(network.ctc, decode.beam, hotwords)


def build_follower(network: CtcModel, decode: DecodeSettings) -> CtcFollower:
    return CtcFollower(network.ctc)
