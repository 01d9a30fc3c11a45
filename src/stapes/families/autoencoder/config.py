"""The speech autoencoder family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from stapes.config.spans import Ramp
from stapes.errors import StapesError
from stapes.families.speaking import FrameDecoderFamily
from stapes.nn.config import SpeechModelSettings
from stapes.synthesis.config import (
    FrameDecoderSettings,
    FrameLossSettings,
    SpeakingSettings,
    VoicedSettings,
)

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


class ModelSettings(SpeechModelSettings, VoicedSettings):
    latent: int = Field(0, ge=0)
    """Width of the latent bottleneck: the encoder's output is projected to it and layer-normalised.
    With 0 the encoder's output is the latent."""
    decoder: FrameDecoderSettings = FrameDecoderSettings()
    discriminator: int = Field(0, ge=0)
    """Hidden width of the adversarial speaker classifier, which predicts the voice from each frame
    of the latent; 0 for none."""
    discriminator_dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout in the adversarial speaker classifier."""


class LossSettings(FrameLossSettings):
    adversary: Ramp = Ramp()
    """Adversarial weight: the loss gains `adversary × speaker cross-entropy on random labels`."""


class DecodeSettings(SpeakingSettings):
    max_ratio: float = Field(2, gt=0)
    """The maximum length of the output, as a multiple of the input's. A decoder that has not
    predicted the stop token by then is cut off."""


class AutoencoderFamily(FrameDecoderFamily[ModelSettings, LossSettings, DecodeSettings]):
    """A speech autoencoder. With speaker embeddings it does voice or accent conversion."""

    input = "features"

    def idle(self) -> Mapping[str, str]:
        return self.model.decoder.idle()

    def check(self) -> None:
        super().check()
        if self.vocab.type != "none":
            raise StapesError("an autoencoder reads no text. Set vocab.type=none.")
        if self.model.discriminator and not self.model.voice_width:
            raise StapesError(
                "model.discriminator looks for voices. Set model.voice_width and vocab.voices."
            )
        self.refuse("batch.min_tokens", "batch.max_tokens")
        if not self.model.discriminator:
            self.refuse("model.discriminator_dropout", "loss.adversary")

    def build(self, materials: Materials) -> Builder[DecodeSettings]:
        from stapes.families.autoencoder.builder import AutoencoderBuilder

        return AutoencoderBuilder(self, materials)
