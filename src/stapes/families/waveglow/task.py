"""Training WaveGlow on short segments of audio: by maximum likelihood, and a spectral loss."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.mel_scale import FLOOR
from stapes.audio.mel_spectrogram import TacotronMel
from stapes.batching.segments import AudioData, Segments, SegmentStream
from stapes.families.waveglow.config import WaveGlowFamily
from stapes.families.waveglow.model import WaveGlow
from stapes.nn.wavenet import WaveNet, directions_in, fold
from stapes.scoring.signals import mel_errors
from stapes.task import MAIN, AudioClip, Context, Outcome, Task, Term, Update, Validation

LEVEL_SEGMENTS = 256  # from which `model.normalise` measures the audio's level


class WaveGlowTask(Task[Segments]):
    """Minimises the negative log-likelihood, and any spectral loss on generated audio."""

    model: WaveGlow
    dev: SegmentStream
    metrics = ("loss", "mel_mae", "mel_mse")

    def __init__(self, model: WaveGlow, family: WaveGlowFamily, audio: AudioData) -> None:
        self.model, self.sigma, features = model, family.loss.sigma, family.features
        self.mel_weight = family.loss.mel_weight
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
        frames, voices = self._frames(batch), self.model.voices.of(batch.utterances)
        terms = {"nll": self._nll(batch, frames)}
        if self.mel_weight:
            noise = self.sigma * torch.randn_like(fold(batch.clean, self.model.group))
            terms["mel"] = self._mel_distance(batch, self.model.to_audio(noise, frames, voices))
        return Outcome(terms)

    def validate(self, batch: Segments) -> Validation:
        frames, count = self._frames(batch), len(batch.clean)
        generated = self._generate(batch, frames)
        pairs = zip(batch.clean.cpu().numpy(), generated.clamp(-1, 1).cpu().numpy(), strict=True)
        absolute, squared = np.sum([mel_errors(*pair, batch.rate) for pair in pairs], 0).tolist()
        errors = {"mel_mae": (absolute, count), "mel_mse": (squared, count)}
        terms = {"nll": self._nll(batch, frames)}
        if self.mel_weight:
            terms["mel"] = self._mel_distance(batch, generated)
        return Validation.of_terms(terms, count, errors)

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

    def _nll(self, batch: Segments, frames: Tensor) -> Term:
        """The negative log-likelihood per sample, less a constant, summed over the segments."""
        noise, log_det = self.model.to_noise(
            batch.clean, frames, self.model.voices.of(batch.utterances)
        )
        total = noise.square().sum() / (2 * self.sigma**2) - log_det
        return Term(total / batch.clean.size(1), "segments")

    def _mel_distance(self, batch: Segments, generated: Tensor) -> Term:
        """The L1 distance of log mels, with the features' window, half of it and a quarter."""
        both, fft_size = torch.cat([batch.clean, generated.float()]), self.features.fft_size
        distances = []
        with torch.autocast(both.device.type, enabled=False):
            for size in (len(self.features.window) // parts for parts in (1, 2, 4)):
                padded = F.pad(both, (size // 2, size // 2))
                window = torch.hann_window(size, device=both.device)
                frames = padded.unfold(1, size, size // 4) * window
                mels = torch.fft.rfft(frames, fft_size).abs() @ self.features.mel_weights
                recorded, made = (mels + FLOOR).log().chunk(2)
                distances.append((made - recorded).abs().mean((1, 2)).sum())
        return Term(torch.stack(distances).mean(), "segments", self.mel_weight)
