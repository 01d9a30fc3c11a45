"""Training the denoiser in three stages: the WaveNet, then the postnet too, then the GAN."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.segments import AudioData, Segments, SegmentStream
from stapes.families.denoiser.config import LossSettings, ModelSettings
from stapes.families.denoiser.model import Gan, log_spectra
from stapes.nn.wavenet import directions_in
from stapes.task import MAIN, AudioClip, Context, Outcome, Task, Term, Update, Validation

DISCRIMINATOR = "discriminator"


class DenoiserTask(Task[Segments]):
    """Trains the generator and the discriminators, each with its own optimizer."""

    model: Gan
    dev: SegmentStream
    metrics = ("loss", "noise_left")

    def __init__(
        self, model: Gan, settings: ModelSettings, loss: LossSettings, data: AudioData
    ) -> None:
        self.model, self.loss, self.window = model, loss, settings.window
        main, self.dev = (
            data.segments(split, settings.sample_rate, settings.group) for split in ("train", "dev")
        )
        self.streams, self.excluded = {MAIN: main}, data.excluded

    def updates(self, at: Context) -> Sequence[Update[Segments]]:
        """Each stage's update has its own name, so a new loss is not mistaken for divergence."""
        postnet = at.step >= at.run.steps_in(self.loss.postnet_after)
        if at.step < at.run.steps_in(self.loss.adversary_after):
            return [
                Update(
                    partial(self.reconstruction_objective, postnet),
                    name="postnet" if postnet else MAIN,
                )
            ]
        return [
            Update(partial(self.generator_objective, postnet), name="generator"),
            Update(
                partial(self.discriminator_objective, postnet), DISCRIMINATOR, name=DISCRIMINATOR
            ),
        ]

    def reconstruction_objective(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        return Outcome(
            self._reconstruction_terms(batch.clean, self.model.generator(batch.noisy, postnet), 1)
        )

    def generator_objective(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        cleaned, fidelity = self.model.generator(batch.noisy, postnet), self.loss.fidelity_weight
        _, fake = self.model.discriminator(batch.clean, cleaned)
        terms = {
            "adversarial": Term(F.softplus(fake).sum(), "segments", self.loss.adversary_weight)
        }
        if fidelity:
            terms |= self._reconstruction_terms(batch.clean, cleaned, fidelity)
        return Outcome(terms)

    def discriminator_objective(self, postnet: bool, batch: Segments, context: Context) -> Outcome:
        with torch.no_grad():
            cleaned = self.model.generator(batch.noisy, postnet)
        real, fake = self.model.discriminator(batch.clean, cleaned)
        return Outcome(
            {DISCRIMINATOR: Term((F.softplus(real) + F.softplus(-fake)).sum() / 2, "segments")}
        )

    def validate(self, batch: Segments) -> Validation:
        """Measure the loss, and `noise_left`: the error's energy as a percentage of the input's."""
        cleaned = self.model.generator(batch.noisy)
        terms = self._reconstruction_terms(batch.clean, cleaned, 1)
        output_error, input_error = (
            (waveform - batch.clean).square().sum().item() for waveform in (cleaned, batch.noisy)
        )
        noise_left = 100 * output_error, input_error
        return Validation.of_terms(terms, len(cleaned), {"noise_left": noise_left})

    def clips(self, device: torch.device) -> Mapping[str, AudioClip]:
        batch = self.dev.for_listening().to(device)
        return AudioClip.named(
            batch.ids, batch.rate, noisy=batch.noisy, denoised=self.model.generator(batch.noisy)
        )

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

    def _reconstruction_terms(
        self, clean: Tensor, cleaned: Tensor, weight: float
    ) -> dict[str, Term]:
        spectral = log_spectra(cleaned, self.window) - log_spectra(clean, self.window)
        waveform = (cleaned - clean).abs().mean(1).sum()
        return {
            "spectra": Term(spectral.abs().mean((1, 2, 3)).sum(), "segments", weight),
            "waveform": Term(waveform, "segments", weight * self.loss.waveform_weight),
        }
