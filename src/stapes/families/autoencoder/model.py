"""Any of the recognisers' encoders, before Tacotron2's decoder."""

from torch import Tensor, nn

from stapes.families import Materials
from stapes.families.autoencoder.config import ModelSettings
from stapes.nn.batch_norm import MaskedBatchNorm
from stapes.nn.dropout import Dropout
from stapes.nn.lstm import Blstm
from stapes.nn.speech_model import SpeechModel
from stapes.synthesis.decoder import FrameDecoder
from stapes.synthesis.model import FrameModel
from stapes.synthesis.voices import Voices


class Discriminator(nn.Module):
    """Names the voice in each frame. It standardises them, or shrinking would hide the voice."""

    def __init__(self, width: int, settings: ModelSettings, voices: int) -> None:
        super().__init__()
        self.norm, self.hidden = MaskedBatchNorm(width), nn.Linear(width, settings.discriminator)
        self.dropout = Dropout(settings.discriminator_dropout)
        self.output = nn.Linear(settings.discriminator, voices)

    def forward(self, latent: Tensor, valid: Tensor) -> Tensor:
        return self.output(self.dropout(self.hidden(self.norm(latent, valid)).relu()))


class Autoencoder(FrameModel):
    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.cmvn, self.listener = materials.cmvn, SpeechModel(settings, materials.cmvn)
        width, voiced = self.listener.encoder.width, settings.voice_width
        latent, self.bottleneck = settings.latent or width, nn.Sequential()
        if settings.latent:
            self.bottleneck += nn.Sequential(
                nn.Linear(width, latent), nn.LayerNorm(latent, elementwise_affine=False)
            )
        self.voices = Voices(materials.vocabulary, voiced)
        self.mixer = Blstm(latent + voiced, width, 0) if voiced else None
        self.decoder = FrameDecoder(
            width if voiced else latent, materials.features.bins, settings.decoder
        )
        voices = len(materials.vocabulary.voices)
        self.discriminator = (
            Discriminator(latent, settings, voices) if settings.discriminator else None
        )

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        hidden, lengths = self.listener(features, lengths)
        return self.bottleneck(hidden), lengths

    def forward(self, latent: Tensor, lengths: Tensor, voices: list[str]) -> Tensor:
        """What the decoder attends to: the latent, in these voices."""
        if self.mixer is None:
            return latent
        return self.mixer(self.voices(latent, voices), lengths)
