"""The log-mel front ends of NVIDIA's Jasper and MLPerf's RNN-T, and of Tacotron2 and WaveGlow."""

import math
import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import window_of
from stapes.audio.mel_scale import FLOOR
from stapes.audio.torchaudio_support import Float64Ranges, import_torchaudio

DITHER = 1e-5  # digital silence would otherwise have a logarithm of -46


def _mel_weights(settings: FeatureSettings) -> Tensor:
    """Slaney's mel filters, which are librosa's default, as (fft_size / 2 + 1, bins) in float64."""
    melscale_fbanks = import_torchaudio().functional.melscale_fbanks
    with Float64Ranges(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "At least one mel filterbank has all zero values")
        # torchaudio rounds half the sample rate down, which would shift the filters at 11025 Hz.
        # So they are built for twice the rate and FFT size, and the upper half is dropped.
        weights = melscale_fbanks(
            n_freqs=settings.fft_size + 1,
            f_min=settings.low_hz,
            f_max=settings.top_hz,
            n_mels=settings.bins,
            sample_rate=2 * settings.sample_rate,
            norm="slaney",
            mel_scale="slaney",
        )
    return weights[: settings.fft_size // 2 + 1]


class CentredMel(nn.Module):
    """Base of the log mel spectrograms in which frame t is centred on sample t * hop."""

    window: Tensor
    mel_weights: Tensor

    def __init__(self, settings: FeatureSettings, window: Tensor) -> None:
        super().__init__()
        self.hop, self.fft_size = settings.hop_samples, settings.fft_size
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("mel_weights", _mel_weights(settings).float(), persistent=False)

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Compute the features of a batch.

        Args:
            waveforms: Each (samples,), in [-1, 1], at the settings' sample rate.

        Returns:
            The features (batch, frames, bins), padded with zeros, and the frame counts (batch,).
        """
        matrices = [self.piece(waveform.to(self.window), 0) for waveform in waveforms]
        lengths = torch.tensor([matrix.size(0) for matrix in matrices])
        longest = int(lengths.max())  # a script with `pad_sequence` loads only from torch 2.5 on
        padded = [F.pad(matrix, (0, 0, 0, longest - matrix.size(0))) for matrix in matrices]
        return torch.stack(padded), lengths

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """The features (frames, bins) of the part of a stream that begins at sample `start`."""
        raise NotImplementedError

    def spectrum(self, waveform: Tensor) -> Tensor:
        """The complex STFT of a waveform (samples,), as (fft_size / 2 + 1, 1 + samples // hop)."""
        # What `torch.stft` does, but a script with that in it does not load in an older torch.
        half, spare = self.fft_size // 2, self.fft_size - self.window.size(0)
        mode = "reflect" if waveform.size(0) > half else "constant"
        frames = F.pad(waveform[None], (half, half), mode)[0].unfold(0, self.fft_size, self.hop)
        return torch.fft.rfft(frames * F.pad(self.window, (spare // 2, spare - spare // 2))).T


class NvidiaMel(CentredMel):
    """The log mel power spectrogram of Jasper and of MLPerf's RNN-T.

    The dither repeats one fixed second of noise, so the same audio always has the same features.
    """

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


class TacotronMel(CentredMel):
    """The log mel magnitude spectrogram of Tacotron2, from which vocoders make audio."""

    def __init__(self, settings: FeatureSettings) -> None:
        periodic = window_of(settings.window, settings.frame_samples + 1)[:-1]
        super().__init__(settings, periodic)
        self.floor = FLOOR
        # A feature times this is a natural logarithm.
        self.nats = 1.0 if settings.log_base == "e" else math.log(10)

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        if waveform.size(0) == 0:
            return self.window.new_zeros(0, self.mel_weights.size(1))
        frames = (waveform.size(0) + self.hop - 1) // self.hop
        magnitudes = self.spectrum(waveform.to(self.window)).abs().T[:frames]
        return (magnitudes @ self.mel_weights).float().clamp_min(self.floor).log() / self.nats
