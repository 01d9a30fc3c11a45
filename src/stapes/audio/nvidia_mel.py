"""The log-mel front end of NVIDIA's Jasper and of MLPerf's RNN-T."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of

DITHER = 1e-5  # digital silence would otherwise have a logarithm of -46


class NvidiaMel(nn.Module):
    """The dither is one fixed second of noise, so the same audio always has the same features."""

    window: Tensor
    mel_weights: Tensor
    dither: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.hop = settings.hop_samples
        self.fft_size = 1 << (settings.frame_samples - 1).bit_length()
        self.preemphasis = float(settings.preemphasis)
        window = window_of(settings.window, settings.frame_samples) * settings.scale
        noise = torch.randn(settings.sample_rate, generator=torch.Generator().manual_seed(0))
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("mel_weights", _slaney(settings, self.fft_size), persistent=False)
        self.register_buffer("dither", DITHER * noise, persistent=False)

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Waveforms in [-1, 1] to zero-padded features (batch, frames, bins) and frame counts."""
        matrices = [self.piece(waveform.to(self.window), 0) for waveform in waveforms]
        lengths = torch.tensor([matrix.size(0) for matrix in matrices])
        return pad_sequence(matrices, batch_first=True), lengths

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """(frames, bins) of a stream's samples from `start`."""
        samples = waveform.size(0)
        if samples == 0:
            return self.window.new_zeros(0, self.mel_weights.size(1))
        dither = self.dither.roll(-start).repeat(samples // self.dither.size(0) + 1)
        signal = waveform + dither[:samples]
        signal = torch.cat([signal[:1], signal[1:] - self.preemphasis * signal[:-1]])
        spectrum = torch.stft(
            signal,
            self.fft_size,
            self.hop,
            self.window.size(0),
            self.window,
            pad_mode="reflect" if samples > self.fft_size // 2 else "constant",
            return_complex=True,
        )
        power = (
            torch.view_as_real(spectrum).square().sum(2).T[: (samples + self.hop - 1) // self.hop]
        )
        return (power @ self.mel_weights + 1e-20).log()


def _slaney(settings: FeatureSettings, fft_size: int) -> Tensor:
    """librosa's default filters, of equal area, as (fft_size / 2 + 1, bins)."""
    step = math.log(6.4) / 27  # the scale is linear up to 1 kHz, which is 15 mel

    def mel(hertz: float) -> float:
        return hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / step

    mels = torch.linspace(mel(settings.low_hz), mel(settings.top_hz), settings.bins + 2).double()
    edges = torch.where(mels < 15, mels / 0.015, 1000 * torch.exp(step * (mels - 15)))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.arange(fft_size // 2 + 1)[:, None] * (settings.sample_rate / fft_size)
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return (triangles.clamp_min(0) * 2 / (high - low)).float()
