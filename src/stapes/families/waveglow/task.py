"""Training WaveGlow by maximum likelihood, on short segments of audio."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from stapes.audio.mel_spectrogram import TacotronMel
from stapes.batching.segments import AudioData, Segments
from stapes.families.waveglow.config import WaveGlowFamily
from stapes.families.waveglow.model import WaveGlow
from stapes.nn.wavenet import WaveNet, directions_in
from stapes.scoring.signals import mel_errors
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation


class WaveGlowTask(Task[Segments]):
    """Minimises the negative log-likelihood. Validation also measures generated audio's mels."""

    model: WaveGlow
    metrics = ("loss", "mel_mae", "mel_mse")

    def __init__(self, model: WaveGlow, family: WaveGlowFamily, audio: AudioData) -> None:
        self.model, self.sigma, features = model, family.loss.sigma, family.features
        self.validation_sigma = family.model.validation.sigma
        self.features = TacotronMel(features)
        main, self.dev = (
            audio.segments(split, features.sample_rate, model.hop) for split in ("train", "dev")
        )
        self.streams, self.excluded = {MAIN: main}, audio.excluded

    def updates(self, at: Context) -> Sequence[Update[Segments]]:
        return [Update(self.objective)]

    def objective(self, batch: Segments, context: Context) -> Outcome:
        return Outcome({"nll": Term(self._loss(batch, self._frames(batch)), "segments")})

    def validate(self, batch: Segments) -> Validation:
        frames, count = self._frames(batch), len(batch.clean)
        voices = self.model.voices.of(batch.utterances)
        generated = self.model.generate(frames, voices, self.validation_sigma, seed=0)
        pairs = zip(batch.clean.cpu().numpy(), generated.clamp(-1, 1).cpu().numpy(), strict=True)
        absolute, squared = np.sum([mel_errors(*pair, batch.rate) for pair in pairs], 0).tolist()
        totals = self._loss(batch, frames).item(), absolute, squared
        return Validation(
            {name: (total, count) for name, total in zip(self.metrics, totals, strict=True)}
        )

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        conditions = [
            weight
            for name, weight in self.model.named_parameters()
            if name.endswith("condition.direction")
        ]
        return [*conditions, *directions_in(self.model)]

    def compilable(self) -> Sequence[nn.Module]:
        return [part for part in self.model.modules() if isinstance(part, WaveNet)]

    def _frames(self, batch: Segments) -> Tensor:
        return self.features(list(batch.clean))[0]

    def _loss(self, batch: Segments, frames: Tensor) -> Tensor:
        """The negative log-likelihood per sample, less a constant, summed over the segments."""
        noise, log_det = self.model.to_noise(
            batch.clean, frames, self.model.voices.of(batch.utterances)
        )
        return (noise.square().sum() / (2 * self.sigma**2) - log_det) / batch.clean.size(1)
