"""The HiFi-GAN denoiser (Su et al., 2020): a WaveNet generator, and its discriminators.

The generator is in the subset of Python that TorchScript compiles. B is the batch size.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.mel_scale import FLOOR
from stapes.families.denoiser.config import ModelSettings
from stapes.nn.wavenet import Head, WaveNet, WeightNormed, fold, unfold

POWER_FLOOR = 1e-8  # added to the mean square, so that silence is not divided by zero
LEAKY_SLOPE = 0.2  # of the waveform discriminators' leaky ReLU


class PostnetLayer(nn.Module):
    """A residual convolution with tanh, whose learnt scale starts small."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(width, width, kernel, padding=kernel // 2)
        self.scale = nn.Parameter(torch.tensor([0.01]))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.scale * self.convolution(hidden)[:, :, : hidden.size(2)].tanh()


class Generator(nn.Module):
    """A non-causal WaveNet and a convolutional postnet, from noisy to clean speech.

    The postnet's head starts at zero and is added to the WaveNet's, so the output does not jump
    when the postnet starts training.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.group, self.residual, width = settings.group, settings.residual, settings.width
        self.level_reach = round(settings.level_seconds * settings.sample_rate / self.group / 2)
        self.normalises_level, self.power_floor = settings.level_seconds > 0, POWER_FLOOR
        self.wavenet = WaveNet(
            self.group, width, [2**n for n in range(settings.layers)] * settings.stacks
        )
        self.smooth = WeightNormed(width, width, 5)
        self.head = Head(width, self.group, self.residual)
        layers = (
            PostnetLayer(width, settings.postnet_kernel) for _ in range(settings.postnet_layers)
        )
        self.postnet, self.postnet_head = nn.Sequential(*layers), Head(width, self.group, True)
        groups = self.wavenet.reach + 2 + settings.postnet_layers * (settings.postnet_kernel // 2)
        # The receptive field: the input samples on each side that an output sample depends on.
        self.reach = self.group * (groups + self.level_reach)

    def forward(self, noisy: Tensor, postnet: bool = True) -> Tensor:
        """Enhance waveforms (B, samples), with or without the postnet. The shape is kept."""
        signal = fold(
            F.pad(noisy, (0, (self.group - noisy.size(1) % self.group) % self.group)), self.group
        )
        level = self._level(signal) if self.normalises_level else signal.new_ones(1)
        hidden = self.smooth(self.wavenet(signal / level))
        output = self.head(hidden)
        if postnet:
            output = output + self.postnet_head(self.postnet(hidden))
        output = output * level
        return unfold(output + signal if self.residual else output)[:, : noisy.size(1)]

    def _level(self, signal: Tensor) -> Tensor:
        """The RMS (B, 1, steps) of a signal (B, group, steps), in a sliding window."""
        power, reach = signal.square().mean(1, keepdim=True), self.level_reach
        sums = F.pad(power, (reach + 1, reach)).double().cumsum(2)
        counts = F.pad(torch.ones_like(power), (reach + 1, reach)).double().cumsum(2)
        width = 2 * reach + 1
        means = (sums[:, :, width:] - sums[:, :, :-width]) / (
            counts[:, :, width:] - counts[:, :, :-width]
        )
        return (means + self.power_floor).sqrt().to(signal.dtype)


def log_spectra(waveforms: Tensor, window: int) -> Tensor:
    """Log-magnitude spectrograms of waveforms (B, samples), at three STFT resolutions.

    Returns:
        (B, 3, window / 2, frames), for the whole window, a half and a quarter. The last two have
            fewer bins and more frames, and are reshaped to the shape of the first.
    """
    frames, spectra = -(-waveforms.size(1) // (window // 4)), []
    for size in (window, window // 2, window // 4):
        padded = F.pad(waveforms.float(), (0, frames * window // 4 - waveforms.size(1)))
        hann = torch.hann_window(size, device=padded.device)
        spectrum = torch.stft(
            padded, size, size // 4, window=hann, pad_mode="constant", return_complex=True
        )
        power = torch.view_as_real(spectrum[:, :-1, :-1]).square().sum(3)
        # Consecutive frames of a shorter window become adjacent rows.
        spectra.append(power.unflatten(2, (frames, -1)).mT.flatten(1, 2))
    return (torch.stack(spectra, 1) + FLOOR**2).log() / 2


class WaveformDiscriminator(nn.Module):
    """Strided, grouped convolutions from a waveform (B, 1, samples) to a logit (B,)."""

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
        self.skips = nn.Parameter(torch.full([len(sizes)], 0.01))
        self.score = WeightNormed(sizes[5], 1, 3)

    def forward(self, signal: Tensor) -> Tensor:
        for layer, skip in zip(self.layers, self.skips, strict=True):
            output = F.leaky_relu(layer(signal), LEAKY_SLOPE)
            # A skip connection: the pooled input is added to the output's first channels.
            pooled = pooled_to(signal, output.size(2))
            signal = output + skip * F.pad(pooled, (0, 0, 0, output.size(1) - pooled.size(1)))
        return self.score(signal).mean((1, 2))


def pooled_to(signal: Tensor, size: int) -> Tensor:
    """Adaptive average pooling of (B, channels, T) to (B, channels, size)."""
    if not torch.are_deterministic_algorithms_enabled():
        return F.adaptive_avg_pool1d(signal, size)
    # On a GPU, torch's has no deterministic gradient.
    edges = torch.arange(size + 1, device=signal.device) * signal.size(2)
    starts, ends = edges[:-1] // size, (edges[1:] + size - 1) // size
    sums = F.pad(signal.float().cumsum(2), (1, 0))
    return ((sums[:, :, ends] - sums[:, :, starts]) / (ends - starts)).to(signal.dtype)


class Discriminator(nn.Module):
    """A spectrogram discriminator and multi-scale waveform ones, whose logits are summed."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.window, sizes = settings.window, settings.discriminator
        self.waveform = nn.ModuleList(
            WaveformDiscriminator(sizes.widest) for _ in range(sizes.copies)
        )
        self.spectral, width = nn.Sequential(), sizes.spectral
        for inputs, kernel in zip((3, width, width, width), (9, 8, 8, 6), strict=True):
            self.spectral += nn.Sequential(
                nn.Conv2d(inputs, width, (3, kernel), (1, 2), (1, kernel // 2)),
                nn.BatchNorm2d(width),
                nn.Conv2d(width, 2 * width, 1),
                nn.GLU(1),
            )
        self.spectral.append(nn.Conv2d(width, 1, (self.window // 2, 3), padding=(0, 1)))

    def forward(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (B,) of being fake, for the real and for the fake waveforms (B, samples).

        They run as one batch, or batch normalisation would remove the differences between them.
        """
        both = torch.cat([real, fake])
        scores = self.spectral(log_spectra(both, self.window)).mean((1, 2, 3)).float()
        signal = both[:, None]
        for discriminator in self.waveform:
            scores, signal = scores + discriminator(signal), F.avg_pool1d(signal, 4, 2, 2)
        return scores[: len(real)], scores[len(real) :]


class Gan(nn.Module):
    """The generator and the discriminators together, as checkpoints and bundles store them."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.generator, self.discriminator = Generator(settings), Discriminator(settings)
