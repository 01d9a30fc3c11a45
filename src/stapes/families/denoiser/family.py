"""What the stages ask of the denoiser."""

from typing import Any

import torch
from torch import Tensor, nn

from stapes.audio.waveforms import mono
from stapes.families import Materials
from stapes.families.denoiser.config import DecodeSettings, LossSettings, ModelSettings
from stapes.families.denoiser.generator import Generator
from stapes.families.denoiser.task import DenoiserTask, Gan
from stapes.text.vocabulary import Vocabulary

build_task = DenoiserTask
STEPS = 1 << 15  # of the network, at once


class Denoiser(nn.Module):
    """It works in blocks with `reach` samples on each side, which gives what one pass would."""

    def __init__(self, generator: Generator, sample_rate: int) -> None:
        super().__init__()
        self.generator, self.sample_rate = generator, sample_rate
        self.reach, self.block = generator.reach, STEPS * generator.group

    def exported_methods(self) -> list[str]:
        return []

    def forward(self, waveform: Tensor) -> Tensor:
        samples = mono(waveform).to(self.generator.head.weight)
        blocks = [samples[:0]]
        for start in range(0, samples.size(0), self.block):
            first = max(0, start - self.reach)
            cleaned = self.generator(samples[None, first : start + self.block + self.reach])
            blocks.append(cleaned[0, start - first :][: self.block])
        return torch.cat(blocks)


def build_model(model: ModelSettings, loss: LossSettings, materials: Materials) -> Gan:
    return Gan(model)


def assemble(
    network: Gan, recipe: Any, vocabulary: Vocabulary, decode: DecodeSettings, helper: Any
) -> Denoiser:
    return Denoiser(network.generator, recipe.model.sample_rate)
