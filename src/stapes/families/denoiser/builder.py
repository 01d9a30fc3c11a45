"""Building the denoiser, its task, and the module that cleans a waveform."""

import torch
from torch import Tensor

from stapes.audio.waveforms import mono
from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Builder, Helpers, Materials, NamedModels
from stapes.families.denoiser.config import DenoiserFamily
from stapes.families.denoiser.model import Gan, Generator
from stapes.families.denoiser.task import DenoiserTask
from stapes.nn.inference import Enhancer
from stapes.synthesis.config import EnhancementSettings

BLOCK_STEPS = 1 << 15  # time steps of the network in one block, each of `model.group` samples


class Denoiser(Enhancer):
    """Enhances a waveform of any length, block by block to bound the memory.

    Each block has `reach` samples of context on each side, so the result equals that of one pass.
    """

    def __init__(self, generator: Generator, sample_rate: int) -> None:
        super().__init__()
        self.generator, self.sample_rate = generator, sample_rate
        self.reach, self.block = generator.reach, BLOCK_STEPS * generator.group

    def forward(self, waveform: Tensor) -> Tensor:
        """The enhanced mono waveform (samples,), for a waveform at `sample_rate`."""
        samples = mono(waveform).to(self.generator.head.weight)
        blocks = [samples[:0]]
        for start in range(0, samples.size(0), self.block):
            first = max(0, start - self.reach)
            cleaned = self.generator(samples[None, first : start + self.block + self.reach])
            blocks.append(cleaned[0, start - first :][: self.block])
        return torch.cat(blocks)


class DenoiserBuilder(Builder[EnhancementSettings]):
    model: Gan

    def __init__(self, family: DenoiserFamily, materials: Materials) -> None:
        self.family, self.model = family, Gan(family.model)

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> DenoiserTask:
        data = corpus.segments(self.family.batch, corrupted=True)
        return DenoiserTask(self.model, self.family.model, self.family.loss, data)

    def for_inference(self, decode: EnhancementSettings, helpers: Helpers) -> Denoiser:
        return Denoiser(self.model.generator, self.family.sample_rate)
