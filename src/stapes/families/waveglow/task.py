"""Training WaveGlow by the likelihood of short segments."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from stapes.audio.tacotron_mel import TacotronMel
from stapes.batching.data import SpeechData
from stapes.batching.segments import AudioData, Segments
from stapes.families.waveglow.config import LossSettings, ModelSettings
from stapes.families.waveglow.model import WaveGlow
from stapes.nn.wavenet import WaveNet, directions_in
from stapes.scoring.signals import mel_errors
from stapes.task import MAIN, Context, Outcome, Task, Term, Update, Validation


class WaveGlowTask(Task):
    model: WaveGlow
    metrics = ("loss", "mel_mae", "mel_mse")

    def __init__(
        self, model: WaveGlow, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        self.model, self.sigma, features = model, loss.sigma, data.store.settings
        self.validation_sigma = settings.validation.sigma
        self.features = TacotronMel(features)
        audio = AudioData(data.folder, data.batch, findings=data.findings)
        main, self.dev = (
            audio.segments(s, features.sample_rate, model.hop) for s in ("train", "dev")
        )
        self.streams, self.excluded = {MAIN: main}, audio.excluded

    def updates(self, at: Context) -> Sequence[Update]:
        return [Update(self.objective)]

    def objective(self, batch: Segments, context: Context) -> Outcome:
        return Outcome({"nll": Term(self._loss(batch, self._frames(batch)), "segments")})

    def validate(self, batch: Segments) -> Validation:
        frames, count = self._frames(batch), len(batch.clean)
        voices = self.model.voices.of(batch.utterances)
        made = self.model.generate(frames, voices, self.validation_sigma, seed=0)
        pairs = zip(batch.clean.cpu().numpy(), made.clamp(-1, 1).cpu().numpy(), strict=True)
        absolute, squared = np.sum([mel_errors(*pair, batch.rate) for pair in pairs], 0).tolist()
        totals = self._loss(batch, frames).item(), absolute, squared
        return Validation(
            {name: (own, count) for name, own in zip(self.metrics, totals, strict=True)}
        )

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        conditions = [
            own
            for name, own in self.model.named_parameters()
            if name.endswith("condition.direction")
        ]
        return [*conditions, *directions_in(self.model)]

    def compilable(self) -> Sequence[nn.Module]:
        return [part for part in self.model.modules() if isinstance(part, WaveNet)]

    def _frames(self, batch: Segments) -> Tensor:
        return self.features(list(batch.clean))[0]

    def _loss(self, batch: Segments, frames: Tensor) -> Tensor:
        """For each sample, and summed over the segments."""
        noise, volume = self.model.to_noise(
            batch.clean, frames, self.model.voices.of(batch.utterances)
        )
        return (noise.square().sum() / (2 * self.sigma**2) - volume) / batch.clean.size(1)
