"""What the stages ask of Tacotron2."""

from typing import Any

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.families import Materials
from stapes.families.tacotron.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.tacotron.model import Tacotron
from stapes.families.tacotron.task import TacotronTask
from stapes.synthesis.speaker import Speaker
from stapes.text.vocabulary import Vocabulary

build_task = TacotronTask


class Synthesiser(Speaker):
    def __init__(
        self, model: Tacotron, features: FeatureSettings, decode: DecodeSettings, vocoder: Any
    ) -> None:
        super().__init__(model, features, decode, vocoder)
        self.max_ratio, self.reads_text = decode.max_ratio, True

    def exported_methods(self) -> list[str]:
        return ["render"]

    def forward(self, tokens: list[int], voice: str = "") -> Tensor:
        return self.render(tokens, voice)[0]

    def render(self, tokens: list[int], voice: str = "") -> tuple[Tensor, bool]:
        """One sentence's audio, and whether it ended by itself."""
        row = torch.tensor(tokens, dtype=torch.long, device=self.model.longest.device)[None]
        source, _ = self.model(row, torch.tensor([len(tokens)]), [voice])
        return self.speak(source, int(self.max_ratio * source.size(1)), voice)


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> Tacotron:
    return Tacotron(model, materials)


def assemble(
    network: Tacotron, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, vocoder: Any
) -> Synthesiser:
    return Synthesiser(network, recipe.features, decode, vocoder)
