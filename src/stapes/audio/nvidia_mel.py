"""The log-mel front end of NVIDIA's Jasper and of MLPerf's RNN-T."""

import torch
from torch import Tensor

from stapes.audio.centred_mel import CentredMel
from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of

DITHER = 1e-5  # digital silence would otherwise have a logarithm of -46


class NvidiaMel(CentredMel):
    """The dither is one fixed second of noise, so the same audio always has the same features."""

    dither: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        window = window_of(settings.window, settings.frame_samples) * settings.scale
        super().__init__(settings, window)
        self.preemphasis = float(settings.preemphasis)
        noise = torch.randn(settings.sample_rate, generator=torch.Generator().manual_seed(0))
        self.register_buffer("dither", DITHER * noise, persistent=False)

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        samples = waveform.size(0)
        if samples == 0:
            return self.window.new_zeros(0, self.mel_weights.size(1))
        dither = self.dither.roll(-start).repeat(samples // self.dither.size(0) + 1)
        signal = waveform + dither[:samples]
        signal = torch.cat([signal[:1], signal[1:] - self.preemphasis * signal[:-1]])
        spectrum = self.spectrum(signal)
        power = (
            torch.view_as_real(spectrum).square().sum(2).T[: (samples + self.hop - 1) // self.hop]
        )
        return (power @ self.mel_weights + 1e-20).log()
