"""Building Tacotron2, its task, and the module from tokens to audio."""

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.families.tacotron.config import DecodeSettings, TacotronFamily
from stapes.families.tacotron.model import Tacotron
from stapes.families.tacotron.task import TacotronTask
from stapes.synthesis.synthesizer import MelInverse, Synthesizer


class TextToSpeech(Synthesizer[list[int]]):
    """TTS at inference: tokens to mel frames by Tacotron2, and those to audio by a vocoder."""

    def __init__(
        self,
        model: Tacotron,
        features: FeatureSettings,
        decode: DecodeSettings,
        vocoder: MelInverse,
    ) -> None:
        super().__init__(model, features, decode, vocoder)
        self.max_ratio = decode.max_ratio

    def exported_methods(self) -> list[str]:
        return ["render"]

    def forward(self, tokens: list[int], voice: str = "") -> Tensor:
        return self.render(tokens, voice)[0]

    def render(self, tokens: list[int], voice: str = "") -> tuple[Tensor, bool]:
        """One sentence's waveform, and whether it ended by the stop token and not by the limit."""
        batch = torch.tensor(tokens, dtype=torch.long, device=self.model.longest.device)[None]
        source, _ = self.model(batch, torch.tensor([len(tokens)]), [voice])
        return self.speak(source, int(self.max_ratio * source.size(1)), voice)


class TacotronBuilder(Builder[DecodeSettings]):
    model: Tacotron

    def __init__(self, family: TacotronFamily, materials: Materials) -> None:
        self.family, self.model = family, Tacotron(family.model, materials)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> TacotronTask:
        return TacotronTask(self.model, self.family.loss, corpus.utterances(self.family.batch))

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> TextToSpeech:
        features = self.family.features
        return TextToSpeech(self.model, features, decode, helpers.mel_inverse(decode, features))
