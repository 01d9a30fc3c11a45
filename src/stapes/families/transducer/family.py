"""What the stages ask of the transducer family."""

from torch import nn

from stapes.families.transducer.beam import BeamSearch
from stapes.families.transducer.config import DecodeSettings
from stapes.families.transducer.greedy import GreedyFollower, GreedySearch
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.task import TransducerTask
from stapes.search.hotwords import Hotwords

build_model = Transducer
build_task = TransducerTask


def build_search(network: Transducer, decode: DecodeSettings, hotwords: Hotwords) -> nn.Module:
    if decode.is_greedy:
        return GreedySearch(network, decode)
    ctc_weight = 0.5 if decode.ctc_weight == "auto" else decode.ctc_weight
    return BeamSearch(network, decode.beam, hotwords, ctc_weight)


def build_follower(network: Transducer, decode: DecodeSettings) -> GreedyFollower:
    return GreedyFollower(network, decode)
