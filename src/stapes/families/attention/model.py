"""The attention model."""

from torch import nn

from stapes.families.attention.config import LossSettings, ModelSettings
from stapes.nn.cmvn import Cmvn
from stapes.nn.decoder import Decoder
from stapes.nn.speech_model import SpeechModel


class AttentionModel(SpeechModel):
    def __init__(
        self, settings: ModelSettings, loss: LossSettings, cmvn: Cmvn, vocabulary: int
    ) -> None:
        super().__init__(settings, cmvn)
        width, decoder, reverse = self.encoder.width, settings.decoder, settings.reverse_layers
        self.ctc = nn.Linear(width, vocabulary) if loss.ctc_weight else None
        self.decoder = Decoder(vocabulary, width, decoder.layers, decoder)
        self.reverse_decoder = Decoder(vocabulary, width, reverse, decoder) if reverse else None
        self.reverse_weight = loss.reverse_weight
