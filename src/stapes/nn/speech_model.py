"""The part that all recognisers share: from features to the encoder's output."""

from collections.abc import Callable

from torch import Tensor, nn

from stapes.nn.cmvn import Cmvn
from stapes.nn.config import SpeechModelSettings
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.blstm import BlstmEncoder
from stapes.nn.encoders.conformer import ConformerEncoder
from stapes.nn.encoders.jasper import JasperEncoder
from stapes.nn.encoders.lstm import LstmEncoder
from stapes.nn.encoders.transformer import TransformerEncoder
from stapes.nn.splice import Splice

ENCODERS: dict[str, Callable[..., Encoder]] = {
    "conformer": ConformerEncoder,
    "lstm": LstmEncoder,
    "jasper": JasperEncoder,
    "blstm": BlstmEncoder,
    "transformer": TransformerEncoder,
}


class SpeechModel(nn.Module):
    def __init__(self, settings: SpeechModelSettings, cmvn: Cmvn) -> None:
        super().__init__()
        self.cmvn = cmvn
        self.splice = Splice(settings.splice)
        bins = len(cmvn.mean) * settings.splice.width
        self.encoder = ENCODERS[settings.encoder.type](bins, settings.encoder)
        self.factor = self.encoder.factor * settings.splice.every  # frames in, for each one out

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """Raw features (B, frames, bins) to the encoder's output and its lengths."""
        features, lengths = self.splice(self.cmvn(features, lengths), lengths)
        return self.encoder(features, lengths, chunk, left_chunks)

    def levels(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Likewise for each of the encoder's layers."""
        return self.encoder.levels(*self.splice(self.cmvn(features, lengths), lengths))
