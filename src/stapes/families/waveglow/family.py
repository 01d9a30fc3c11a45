"""What the stages ask of WaveGlow."""

from typing import Any

from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.audio.tacotron_mel import TacotronMel
from stapes.audio.waveforms import mono
from stapes.families import Materials
from stapes.families.waveglow.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.waveglow.model import WaveGlow
from stapes.families.waveglow.task import WaveGlowTask
from stapes.text.vocabulary import Vocabulary

build_task = WaveGlowTask


class Sampler(nn.Module):
    def __init__(self, model: WaveGlow, decode: DecodeSettings) -> None:
        super().__init__()
        self.model, self.sigma, self.seed = model, decode.sigma, decode.seed

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        return self.model.generate(frames[None], [voice], self.sigma, self.seed)[0]


class Vocoder(nn.Module):
    def __init__(self, features: FeatureSettings, inverse: Any) -> None:
        super().__init__()
        self.features, self.sample_rate, self.inverse = (
            TacotronMel(features),
            features.sample_rate,
            inverse,
        )

    def exported_methods(self) -> list[str]:
        return ["vocode", "render"]

    def forward(self, waveform: Tensor, voice: str = "") -> Tensor:
        """The waveform, made again from its own frames."""
        samples = mono(waveform)
        return self.vocode(self.features.piece(samples, 0), voice)[: samples.size(0)]

    def render(self, waveform: Tensor, voice: str = "") -> tuple[Tensor, bool]:
        """The same, in the form that a model which may not stop gives."""
        return self.forward(waveform, voice), True

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """(frames, bins) to that many hops of samples."""
        return self.inverse.vocode(frames, voice) if frames.size(0) > 0 else frames.new_zeros(0)


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> WaveGlow:
    return WaveGlow(model, materials)


def assemble(
    network: WaveGlow, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, griffin_lim: Any
) -> Vocoder:
    return Vocoder(recipe.features, griffin_lim if decode.griffin_lim else Sampler(network, decode))
