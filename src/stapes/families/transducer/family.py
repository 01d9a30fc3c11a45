"""What the stages ask of the transducer family."""

from torch import nn

from stapes.families.transducer.beam import BeamSearch
from stapes.families.transducer.config import DecodeSettings
from stapes.families.transducer.greedy import GreedySearch
from stapes.families.transducer.model import Transducer
from stapes.families.transducer.task import TransducerTask

build_model = Transducer
build_task = TransducerTask


def build_search(network: Transducer, decode: DecodeSettings) -> nn.Module:
    if decode.beam == 1:
        return GreedySearch(network, decode.max_symbols)
    return BeamSearch(
        network, decode.beam, 0.5 if decode.ctc_weight == "auto" else decode.ctc_weight
    )
