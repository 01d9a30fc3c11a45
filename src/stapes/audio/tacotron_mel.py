"""The log-mel front end of Tacotron2 and WaveGlow."""

import math

from torch import Tensor

from stapes.audio.centred_mel import CentredMel
from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of
from stapes.audio.mel_scale import FLOOR


class TacotronMel(CentredMel):
    def __init__(self, settings: FeatureSettings) -> None:
        periodic = window_of(settings.window, settings.frame_samples + 1)[:-1]
        super().__init__(settings, periodic)
        self.floor = FLOOR
        self.nats = 1.0 if settings.log_base == "e" else math.log(10)  # in one unit of a feature

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        if waveform.size(0) == 0:
            return self.window.new_zeros(0, self.mel_weights.size(1))
        frames = (waveform.size(0) + self.hop - 1) // self.hop
        magnitudes = self.spectrum(waveform.to(self.window)).abs().T[:frames]
        return (magnitudes @ self.mel_weights).float().clamp_min(self.floor).log() / self.nats
