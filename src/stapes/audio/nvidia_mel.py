"""The log-mel front end of NVIDIA's Jasper and of MLPerf's RNN-T."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of
from stapes.audio.mel_scale import slaney_filters

DITHER = 1e-5  # digital silence would otherwise have a logarithm of -46


class NvidiaMel(nn.Module):
    """The dither is one fixed second of noise, so the same audio always has the same features."""

    window: Tensor
    mel_weights: Tensor
    dither: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.hop = settings.hop_samples
        self.fft_size = settings.fft_size
        self.preemphasis = float(settings.preemphasis)
        window = window_of(settings.window, settings.frame_samples) * settings.scale
        noise = torch.randn(settings.sample_rate, generator=torch.Generator().manual_seed(0))
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("mel_weights", mel_filters(settings), persistent=False)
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


def mel_filters(settings: FeatureSettings) -> Tensor:
    span = settings.low_hz, settings.top_hz
    return torch.from_numpy(
        slaney_filters(settings.sample_rate, settings.fft_size, settings.bins, *span)
    )
