"""What the stages ask of the speech autoencoders."""

from typing import Any

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.tacotron_mel import TacotronMel
from stapes.audio.waveforms import mono
from stapes.families import Materials
from stapes.families.autoencoder.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.autoencoder.model import Autoencoder
from stapes.families.autoencoder.task import AutoencoderTask
from stapes.synthesis.speaker import Speaker
from stapes.text.vocabulary import Vocabulary

build_task = AutoencoderTask


class Converter(Speaker):
    def __init__(
        self, model: Autoencoder, features: FeatureSettings, decode: DecodeSettings, vocoder: Any
    ) -> None:
        super().__init__(model, features, decode, vocoder)
        self.features, self.max_ratio = TacotronMel(features), decode.max_ratio

    def exported_methods(self) -> list[str]:
        return ["render", "latent"]

    def forward(self, waveform: Tensor, voice: str = "") -> Tensor:
        return self.render(waveform, voice)[0]

    def render(self, waveform: Tensor, voice: str = "") -> tuple[Tensor, bool]:
        """One utterance said again in that voice, and whether it ended by itself."""
        samples = mono(waveform)
        if samples.size(0) == 0:
            return samples, True
        latent = self.latent(samples)
        source = self.model(latent[None], torch.tensor([latent.size(0)]), [voice])
        return self.speak(source, int(self.max_ratio * samples.size(0) / self.features.hop), voice)

    def latent(self, waveform: Tensor) -> Tensor:
        """(positions, width)."""
        features, lengths = self.features([mono(waveform)])
        return self.model.encode(features, lengths)[0][0]


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> Autoencoder:
    return Autoencoder(model, materials)


def assemble(
    network: Autoencoder, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, vocoder: Any
) -> Converter:
    return Converter(network, recipe.features, decode, vocoder)
