"""The networks that tell cleaned speech from clean speech."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.mel_scale import FLOOR
from stapes.families.denoiser.config import ModelSettings
from stapes.nn.wavenet import WeightNormed

SLOPE = 0.2


def log_spectra(waveforms: Tensor, window: int) -> Tensor:
    """(B, 3, window / 2, frames): three resolutions, each reshaped to the rows of the longest."""
    frames, spectra = -(-waveforms.size(1) // (window // 4)), []
    for size in (window, window // 2, window // 4):
        padded = F.pad(waveforms.float(), (0, frames * window // 4 - waveforms.size(1)))
        hann = torch.hann_window(size, device=padded.device)
        spectrum = torch.stft(
            padded, size, size // 4, window=hann, pad_mode="constant", return_complex=True
        )
        power = torch.view_as_real(spectrum[:, :-1, :-1]).square().sum(3)
        # Frames that follow each other become rows that lie beside each other.
        spectra.append(power.unflatten(2, (frames, -1)).mT.flatten(1, 2))
    return (torch.stack(spectra, 1) + FLOOR**2).log() / 2


class WaveformDiscriminator(nn.Module):
    def __init__(self, widest: int) -> None:
        super().__init__()
        sizes = [min(size, widest) for size in (16, 64, 256, 1024, 1024, 1024)]
        strided = [
            WeightNormed(inputs, outputs, 41, stride=4, groups=math.gcd(inputs // 4, outputs))
            for inputs, outputs in pairwise(sizes[:5])
        ]
        self.layers = nn.ModuleList(
            [WeightNormed(1, sizes[0], 15), *strided, WeightNormed(sizes[4], sizes[5], 5)]
        )
        self.skips, self.score = (
            nn.Parameter(torch.full([len(sizes)], 0.01)),
            WeightNormed(sizes[5], 1, 3),
        )

    def forward(self, signal: Tensor) -> Tensor:
        for layer, skip in zip(self.layers, self.skips, strict=True):
            output = F.leaky_relu(layer(signal), SLOPE)
            passed = F.adaptive_avg_pool1d(signal, output.size(2))  # into its first channels
            signal = output + skip * F.pad(passed, (0, 0, 0, output.size(1) - passed.size(1)))
        return self.score(signal).mean((1, 2))


class Discriminator(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.window, own = settings.window, settings.discriminator
        self.waveform = nn.ModuleList(WaveformDiscriminator(own.widest) for _ in range(own.copies))
        self.spectral, width = nn.Sequential(), own.spectral
        for inputs, kernel in zip((3, width, width, width), (9, 8, 8, 6), strict=True):
            self.spectral += nn.Sequential(
                nn.Conv2d(inputs, width, (3, kernel), (1, 2), (1, kernel // 2)),
                nn.BatchNorm2d(width),
                nn.Conv2d(width, 2 * width, 1),
                nn.GLU(1),
            )
        self.spectral.append(nn.Conv2d(width, 1, (self.window // 2, 3), padding=(0, 1)))

    def forward(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        """For each, the logit of its being fake.

        They go through together, or batch normalisation would remove what sets them apart.
        """
        both = torch.cat([real, fake])
        scores, signal = (
            self.spectral(log_spectra(both, self.window)).mean((1, 2, 3)).float(),
            both[:, None],
        )
        for discriminator in self.waveform:
            scores, signal = scores + discriminator(signal), F.avg_pool1d(signal, 4, 2, 2)
        return scores[: len(real)], scores[len(real) :]
