"""The log-mel front end of Tacotron2 and WaveGlow."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of
from stapes.audio.mel_scale import FLOOR
from stapes.audio.nvidia_mel import mel_filters


class TacotronMel(nn.Module):
    """Frame t is centred on sample t * hop."""

    window: Tensor
    mel_weights: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.hop, self.fft_size, self.floor = settings.hop_samples, settings.fft_size, FLOOR
        self.nats = 1.0 if settings.log_base == "e" else math.log(10)  # in one unit of a feature
        periodic = window_of(settings.window, settings.frame_samples + 1)[:-1]
        self.register_buffer("window", periodic.float(), persistent=False)
        self.register_buffer("mel_weights", mel_filters(settings), persistent=False)

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Waveforms in [-1, 1] to zero-padded features (batch, frames, bins) and frame counts."""
        matrices = [self.piece(waveform, 0) for waveform in waveforms]
        lengths = torch.tensor([matrix.size(0) for matrix in matrices])
        return pad_sequence(matrices, batch_first=True), lengths

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """(frames, bins) of a stream's samples from `start`."""
        if waveform.size(0) == 0:
            return self.window.new_zeros(0, self.mel_weights.size(1))
        frames = (waveform.size(0) + self.hop - 1) // self.hop
        magnitudes = self.spectrum(waveform.to(self.window)).abs().T[:frames]
        return (magnitudes @ self.mel_weights).float().clamp_min(self.floor).log() / self.nats

    def spectrum(self, waveform: Tensor) -> Tensor:
        """Complex, as (fft_size / 2 + 1, 1 + samples // hop)."""
        return torch.stft(
            waveform,
            self.fft_size,
            self.hop,
            self.window.size(0),
            self.window,
            pad_mode="reflect" if waveform.size(0) > self.fft_size // 2 else "constant",
            return_complex=True,
        )
