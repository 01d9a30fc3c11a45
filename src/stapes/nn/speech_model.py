"""The part that all recognisers share: from features to the encoder's output."""

from torch import Tensor, nn

from stapes.nn.cmvn import Cmvn
from stapes.nn.config import SpeechModelSettings
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import EncoderSettings, JasperSettings, LstmSettings
from stapes.nn.encoders.conformer import ConformerEncoder
from stapes.nn.encoders.jasper import JasperEncoder
from stapes.nn.encoders.lstm import LstmEncoder
from stapes.nn.splice import Splice


def build_encoder(bins: int, settings: EncoderSettings) -> Encoder:
    if isinstance(settings, LstmSettings):
        return LstmEncoder(bins, settings)
    if isinstance(settings, JasperSettings):
        return JasperEncoder(bins, settings)
    return ConformerEncoder(bins, settings)


class SpeechModel(nn.Module):
    def __init__(self, settings: SpeechModelSettings, cmvn: Cmvn) -> None:
        super().__init__()
        self.cmvn = cmvn
        self.splice = Splice(settings.splice)
        self.encoder = build_encoder(len(cmvn.mean) * settings.splice.width, settings.encoder)

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """Raw features (B, frames, bins) to the encoder's output and its lengths."""
        features, lengths = self.splice(self.cmvn(features, lengths), lengths)
        return self.encoder(features, lengths, chunk, left_chunks)
