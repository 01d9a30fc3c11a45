"""What the front ends with centred frames and Slaney's filters share."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FeatureSettings
from stapes.audio.mel_scale import slaney_filters


class CentredMel(nn.Module):
    """Frame t is centred on sample t * hop."""

    window: Tensor
    mel_weights: Tensor

    def __init__(self, settings: FeatureSettings, window: Tensor) -> None:
        super().__init__()
        self.hop, self.fft_size = settings.hop_samples, settings.fft_size
        span = settings.low_hz, settings.top_hz
        filters = slaney_filters(settings.sample_rate, settings.fft_size, settings.bins, *span)
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("mel_weights", torch.from_numpy(filters), persistent=False)

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Waveforms in [-1, 1] to zero-padded features (batch, frames, bins) and frame counts."""
        matrices = [self.piece(waveform.to(self.window), 0) for waveform in waveforms]
        lengths = torch.tensor([matrix.size(0) for matrix in matrices])
        return pad_sequence(matrices, batch_first=True), lengths

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """(frames, bins) of a stream's samples from `start`."""
        raise NotImplementedError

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
