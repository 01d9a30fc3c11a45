"""The denoiser's three stages: the WaveNet, then its postnet too, and then the discriminators."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.segments import AudioData, Segments
from stapes.families.denoiser.config import LossSettings, ModelSettings
from stapes.families.denoiser.discriminator import Discriminator, log_spectra
from stapes.families.denoiser.generator import Generator
from stapes.nn.wavenet import directions_in
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation

DISCRIMINATOR = "discriminator"


class Gan(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.generator, self.discriminator = Generator(settings), Discriminator(settings)


class DenoiserTask(Task):
    model: Gan
    metrics = ("loss", "noise_left")

    def __init__(
        self, model: Gan, settings: ModelSettings, loss: LossSettings, data: AudioData
    ) -> None:
        self.model, self.loss, self.window = model, loss, settings.window
        main, self.dev = (
            data.segments(s, settings.sample_rate, settings.group) for s in ("train", "dev")
        )
        self.streams, self.excluded = {MAIN: main}, data.excluded

    def updates(self, at: Context) -> Sequence[Update]:
        """Each stage has a name of its own, so its new loss is not taken for an explosion."""
        postnet = at.step >= at.run.steps_in(self.loss.postnet_after)
        if at.step < at.run.steps_in(self.loss.adversary_after):
            return [Update(partial(self.imitate, postnet), name="postnet" if postnet else MAIN)]
        return [
            Update(partial(self.mislead, postnet), name="generator"),
            Update(partial(self.discriminate, postnet), DISCRIMINATOR, name=DISCRIMINATOR),
        ]

    def imitate(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        return Outcome(self._distances(batch.clean, self.model.generator(batch.noisy, postnet), 1))

    def mislead(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        cleaned, fidelity = self.model.generator(batch.noisy, postnet), self.loss.fidelity_weight
        _, fake = self.model.discriminator(batch.clean, cleaned)
        terms = {
            "adversarial": Term(F.softplus(fake).sum(), "segments", self.loss.adversary_weight)
        }
        return Outcome(
            terms | (self._distances(batch.clean, cleaned, fidelity) if fidelity else {})
        )

    def discriminate(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        with torch.no_grad():
            cleaned = self.model.generator(batch.noisy, postnet)
        real, fake = self.model.discriminator(batch.clean, cleaned)
        return Outcome(
            {DISCRIMINATOR: Term((F.softplus(real) + F.softplus(-fake)).sum() / 2, "segments")}
        )

    def validate(self, batch: Segments) -> Validation:
        """`noise_left` is the energy of the error, in percent of the input's."""
        cleaned = self.model.generator(batch.noisy)
        terms = self._distances(batch.clean, cleaned, 1).values()
        after, before = (
            (own - batch.clean).square().sum().item() for own in (cleaned, batch.noisy)
        )
        total = sum(term.weight * term.total.item() for term in terms)
        return Validation({"loss": (total, len(cleaned)), "noise_left": (100 * after, before)})

    def optimized(self) -> Mapping[str, Sequence[nn.Parameter]]:
        model = self.model
        return {
            MAIN: [*model.generator.parameters()],
            DISCRIMINATOR: [*model.discriminator.parameters()],
        }

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        generator = self.model.generator
        postnet = [weight for weight in generator.postnet.parameters() if weight.dim() > 1]
        return [*directions_in(generator), generator.smooth.direction, *postnet]

    def compilable(self) -> Sequence[nn.Module]:
        return [self.model.generator.wavenet, self.model.generator.postnet]

    def _distances(self, clean: Tensor, cleaned: Tensor, weight: float) -> dict[str, Term]:
        spectral = log_spectra(cleaned, self.window) - log_spectra(clean, self.window)
        waveform = (cleaned - clean).abs().mean(1).sum()
        return {
            "spectra": Term(spectral.abs().mean((1, 2, 3)).sum(), "segments", weight),
            "waveform": Term(waveform, "segments", weight * self.loss.waveform_weight),
        }
