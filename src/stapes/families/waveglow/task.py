"""Training WaveGlow by maximum likelihood, on short segments of audio."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stapes.audio.mel_spectrogram import TacotronMel
from stapes.batching.segments import AudioData, Segments, SegmentStream
from stapes.families.waveglow.config import WaveGlowFamily
from stapes.families.waveglow.model import WaveGlow
from stapes.nn.wavenet import WaveNet, directions_in
from stapes.scoring.signals import mel_errors
from stapes.task import MAIN, AudioClip, Context, Outcome, Task, Term, Update, Validation

LEVEL_SEGMENTS = 256  # from which `model.normalise` measures the audio's level


class WaveGlowTask(Task[Segments]):
    """Minimises the negative log-likelihood. Validation also measures generated audio's mels."""

    model: WaveGlow
    dev: SegmentStream
    metrics = ("loss", "mel_mae", "mel_mse")

    def __init__(self, model: WaveGlow, family: WaveGlowFamily, audio: AudioData) -> None:
        self.model, self.sigma, features = model, family.loss.sigma, family.features
        self.validation_sigma = family.model.validation.sigma
        self.features = TacotronMel(features)
        main, self.dev = (
            audio.segments(split, features.sample_rate, model.hop) for split in ("train", "dev")
        )
        self.streams, self.excluded = {MAIN: main}, audio.excluded
        if model.gain is not None:
            rows = np.concatenate(main.epoch_batches(0, 1))[:LEVEL_SEGMENTS]
            model.fit_gain(main.load(rows).clean)

    def updates(self, at: Context) -> Sequence[Update[Segments]]:
        return [Update(self.objective)]

    def objective(self, batch: Segments, context: Context) -> Outcome:
        return Outcome({"nll": Term(self._loss(batch, self._frames(batch)), "segments")})

    def validate(self, batch: Segments) -> Validation:
        frames, count = self._frames(batch), len(batch.clean)
        generated = self._generate(batch, frames)
        pairs = zip(batch.clean.cpu().numpy(), generated.clamp(-1, 1).cpu().numpy(), strict=True)
        absolute, squared = np.sum([mel_errors(*pair, batch.rate) for pair in pairs], 0).tolist()
        errors = {"mel_mae": (absolute, count), "mel_mse": (squared, count)}
        return Validation.of_terms(
            {"nll": Term(self._loss(batch, frames), "segments")}, count, errors
        )

    def clips(self, device: torch.device) -> Mapping[str, AudioClip]:
        batch = self.dev.for_listening().to(device)
        generated = self._generate(batch, self._frames(batch))
        return AudioClip.named(batch.ids, batch.rate, recorded=batch.clean, generated=generated)

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        conditions = [
            weight
            for name, weight in self.model.named_parameters()
            if name.endswith("condition.direction")
        ]
        return [*conditions, *directions_in(self.model)]

    def compilable(self) -> Sequence[nn.Module]:
        return [part for part in self.model.modules() if isinstance(part, WaveNet)]

    def _generate(self, batch: Segments, frames: Tensor) -> Tensor:
        voices = self.model.voices.of(batch.utterances)
        return self.model.generate(frames, voices, self.validation_sigma, seed=0)

    def _frames(self, batch: Segments) -> Tensor:
        return self.features(list(batch.clean))[0]

    def _loss(self, batch: Segments, frames: Tensor) -> Tensor:
        """The negative log-likelihood per sample, less a constant, summed over the segments."""
        noise, log_det = self.model.to_noise(
            batch.clean, frames, self.model.voices.of(batch.utterances)
        )
        return (noise.square().sum() / (2 * self.sigma**2) - log_det) / batch.clean.size(1)
