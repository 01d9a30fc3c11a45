"""Building WaveGlow, its task and its sampler."""

from torch import Tensor, nn

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Helpers, Materials, NamedModels, VocoderBuilder
from stapes.families.waveglow.config import WaveGlowFamily
from stapes.families.waveglow.model import WaveGlow
from stapes.families.waveglow.task import WaveGlowTask
from stapes.synthesis.config import VocodingSettings
from stapes.synthesis.griffin_lim import GriffinLim
from stapes.synthesis.synthesizer import Vocoder


class Sampler(nn.Module):
    """Vocodes by running the flow in reverse, from seeded Gaussian noise."""

    def __init__(self, model: WaveGlow, decode: VocodingSettings) -> None:
        super().__init__()
        self.model, self.sigma, self.seed = model, decode.sigma, decode.seed

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """The waveform (frames × hop,) of one mel spectrogram (frames, bins)."""
        return self.model.generate(frames[None], [voice], self.sigma, self.seed)[0]


class WaveGlowBuilder(VocoderBuilder):
    model: WaveGlow

    def __init__(self, family: WaveGlowFamily, materials: Materials) -> None:
        self.family, self.model = family, WaveGlow(family.model, materials)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> WaveGlowTask:
        return WaveGlowTask(self.model, self.family, corpus.segments(self.family.batch))

    def for_inference(self, decode: VocodingSettings, helpers: Helpers) -> Vocoder:
        features = self.family.features
        if decode.griffin_lim:
            return Vocoder(features, GriffinLim(features, decode.iterations, decode.seed))
        return Vocoder(features, Sampler(self.model, decode))
