"""The Tacotron2 family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from stapes.errors import StapesError
from stapes.families.speaking import FrameDecoderFamily
from stapes.synthesis.config import (
    FrameDecoderSettings,
    FrameLossSettings,
    SpeakingSettings,
    VoicedSettings,
)

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


class ModelSettings(VoicedSettings):
    width: int = Field(512, ge=2, multiple_of=2)
    """Width of the token embedding and of the text encoder."""
    convolutions: int = Field(3, ge=0)
    """Number of convolutional layers before the encoder's BLSTM."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout after each of the encoder's convolutions."""
    decoder: FrameDecoderSettings = FrameDecoderSettings()


class DecodeSettings(SpeakingSettings):
    max_ratio: float = Field(20, gt=0)
    """The maximum decoder steps, in mel frames for each input token. A decoder that has not
    predicted the stop token by then is cut off."""


class TacotronFamily(FrameDecoderFamily[ModelSettings, FrameLossSettings, DecodeSettings]):
    """Text to speech (TTS) with Tacotron2 (Shen et al., 2018)."""

    input = "text"

    def idle(self) -> Mapping[str, str]:
        idle = self.model.decoder.idle()
        if not self.model.convolutions:
            reason = "there are no convolutions. Remove it, or set model.convolutions."
            idle["model.dropout"] = reason
        return idle

    def check(self) -> None:
        super().check()
        if self.vocab.type == "none":
            raise StapesError("Tacotron2 reads text. Set vocab.type=char.")
        if self.prepare.text.lexicon:
            raise StapesError(
                "a bundle holds no lexicon, so this model could not read text. Unset "
                "prepare.text.lexicon; to train on phones, write the transcripts in them."
            )

    def build(self, materials: Materials) -> Builder[DecodeSettings]:
        from stapes.families.tacotron.builder import TacotronBuilder

        return TacotronBuilder(self, materials)
