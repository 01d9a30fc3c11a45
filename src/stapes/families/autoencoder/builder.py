"""Building a speech autoencoder, its task, and the module that converts a voice."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.mel_spectrogram import TacotronMel
from stapes.audio.waveforms import mono
from stapes.batching.corpus import TrainingCorpus
from stapes.families.autoencoder.config import AutoencoderFamily, DecodeSettings
from stapes.families.autoencoder.model import Autoencoder
from stapes.families.autoencoder.task import AutoencoderTask
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.synthesis.synthesizer import MelInverse, Synthesizer


class Converter(Synthesizer[Tensor]):
    """Voice conversion at inference: encodes a waveform, and decodes it in the chosen voice."""

    if TYPE_CHECKING:  # TorchScript would take it for an attribute
        model: Autoencoder

    def __init__(
        self,
        model: Autoencoder,
        features: FeatureSettings,
        decode: DecodeSettings,
        vocoder: MelInverse,
    ) -> None:
        super().__init__(model, features, decode, vocoder)
        self.features, self.max_ratio = TacotronMel(features), decode.max_ratio

    def exported_methods(self) -> list[str]:
        return ["render", "latent"]

    def forward(self, waveform: Tensor, voice: str = "") -> Tensor:
        return self.render(waveform, voice)[0]

    def render(self, waveform: Tensor, voice: str = "") -> tuple[Tensor, bool]:
        """The converted waveform, and whether it ended by the stop token and not by the limit."""
        samples = mono(waveform)
        if samples.size(0) == 0:
            return samples, True
        latent = self.latent(samples)
        source = self.model(latent[None], torch.tensor([latent.size(0)]), [voice])
        return self.speak(source, int(self.max_ratio * samples.size(0) / self.features.hop), voice)

    def latent(self, waveform: Tensor) -> Tensor:
        """One waveform's latent representation, (encoder frames, latent width)."""
        features, lengths = self.features([mono(waveform)])
        return self.model.encode(features, lengths)[0][0]


class AutoencoderBuilder(Builder[DecodeSettings]):
    model: Autoencoder

    def __init__(self, family: AutoencoderFamily, materials: Materials) -> None:
        self.family, self.model = family, Autoencoder(family.model, materials)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> AutoencoderTask:
        family = self.family
        return AutoencoderTask(
            self.model, family.model, family.loss, corpus.utterances(family.batch)
        )

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> Converter:
        features = self.family.features
        return Converter(self.model, features, decode, helpers.mel_inverse(decode, features))
