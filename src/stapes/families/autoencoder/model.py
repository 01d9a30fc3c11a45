"""A speech autoencoder: an ASR encoder, a bottleneck, and Tacotron2's decoder (Shen et al., 2018).

Shapes: B utterances, T encoder frames, L the latent's width.
"""

from torch import Tensor, nn

from stapes.families.autoencoder.config import ModelSettings
from stapes.families.building import Materials
from stapes.nn.layers import Dropout, MaskedBatchNorm
from stapes.nn.lstm import Blstm
from stapes.nn.speech_model import SpeechModel
from stapes.synthesis.model import FrameDecoder, FrameModel
from stapes.synthesis.voices import Voices


class Discriminator(nn.Module):
    """The adversarial speaker classifier, which predicts the voice from each latent frame.

    It standardises its input, or the encoder could hide the voice just by scaling the latent down.
    """

    def __init__(self, width: int, settings: ModelSettings, voices: int) -> None:
        super().__init__()
        self.norm, self.hidden = MaskedBatchNorm(width), nn.Linear(width, settings.discriminator)
        self.dropout = Dropout(settings.discriminator_dropout)
        self.output = nn.Linear(settings.discriminator, voices)

    def forward(self, latent: Tensor, valid: Tensor) -> Tensor:
        """Logits (B, T, voices), from the latent (B, T, L) and its mask (B, T)."""
        return self.output(self.dropout(self.hidden(self.norm(latent, valid)).relu()))


class Autoencoder(FrameModel):
    """Encodes mel frames to a latent, adds a speaker embedding, and decodes mel frames again.

    Attributes:
        listener: The speech encoder.
        mixer: A BLSTM over the latent and the speaker embedding, if the model has voices.
        discriminator: The adversary, which only training uses.
    """

    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.cmvn, self.listener = materials.cmvn, SpeechModel(settings, materials.cmvn)
        width, voice_width = self.listener.encoder.width, settings.voice_width
        latent, self.bottleneck = settings.latent or width, nn.Sequential()
        if settings.latent:
            self.bottleneck += nn.Sequential(
                nn.Linear(width, latent), nn.LayerNorm(latent, elementwise_affine=False)
            )
        self.voices = Voices(materials.vocabulary, voice_width)
        self.mixer = Blstm(latent + voice_width, width, 0) if voice_width else None
        self.decoder = FrameDecoder(
            width if voice_width else latent, materials.front_end.dimension, settings.decoder
        )
        voices = len(materials.vocabulary.voices)
        self.discriminator = (
            Discriminator(latent, settings, voices) if settings.discriminator else None
        )

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The latent (B, T, L) and its lengths (B,), from features (B, frames, bins)."""
        hidden, lengths = self.listener(features, lengths)
        return self.bottleneck(hidden), lengths

    def forward(self, latent: Tensor, lengths: Tensor, voices: list[str]) -> Tensor:
        """What the decoder attends to: the latent (B, T, L), combined with these voices."""
        if self.mixer is None:
            return latent
        return self.mixer(self.voices(latent, voices), lengths)
