"""The flow. Shapes: B segments, G channels of a group, T groups."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from stapes.families import Materials
from stapes.families.waveglow.config import ModelSettings
from stapes.nn.wavenet import Head, WaveNet, WeightNormed, fold, unfold
from stapes.synthesis.voices import Voices


class Flow(nn.Module):
    """An invertible mix of the channels, and then an affine coupling.

    It works on the last `channels`. Those before them have left the flow, and pass through.
    """

    def __init__(self, channels: int, conditioning: int, settings: ModelSettings) -> None:
        super().__init__()
        rotation, width = torch.linalg.qr(torch.randn(channels, channels))[0], settings.width
        rotation[:, 0] *= rotation.det().sign()
        self.channels, self.mix = channels, nn.Parameter(rotation.contiguous())
        self.condition = WeightNormed(conditioning, 2 * width * settings.layers)
        self.wavenet = WaveNet(channels // 2, width, [2**layer for layer in range(settings.layers)])
        self.end = Head(width, channels, starts_at_zero=True)

    def to_noise(self, signal: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor]:
        """Towards the noise, with the logarithm of the Jacobian's determinant over the batch."""
        kept, changed = _mixed(self.mix, signal[:, -self.channels :]).chunk(2, 1)
        shift, log_scale = self._coupling(kept, conditioning)
        volume = signal.size(0) * signal.size(2) * torch.linalg.slogdet(self.mix)[1]
        parts = signal[:, : -self.channels], kept, changed * log_scale.exp() + shift
        return torch.cat(parts, 1), volume + log_scale.sum()

    def forward(self, signal: Tensor, conditioning: Tensor) -> Tensor:
        """Towards the audio."""
        kept, changed = signal[:, -self.channels :].chunk(2, 1)
        shift, log_scale = self._coupling(kept, conditioning)
        own = torch.cat([kept, (changed - shift) * torch.exp(-log_scale)], 1)
        inverse = torch.linalg.inv(self.mix.double()).to(own.dtype)
        return torch.cat([signal[:, : -self.channels], _mixed(inverse, own)], 1)

    def _coupling(self, kept: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor]:
        both = self.end(self.wavenet(kept, self.condition(conditioning))).chunk(2, 1)
        return both[0], both[1]


def _mixed(matrix: Tensor, signal: Tensor) -> Tensor:
    """Not as a matrix product, which autocast would round to 8 bits, and the audio with it."""
    return (matrix[:, :, None] * signal[:, None]).sum(2)


class Upsample(nn.ConvTranspose1d):
    """Spreads each frame over the four hops around it.

    It is computed as one product and an overlapped sum, since torch's own kernel is several times
    slower on a CPU when there are few channels.
    """

    def __init__(self, bins: int, channels: int, hop: int) -> None:
        super().__init__(bins, channels, 4 * hop, hop)

    def forward(self, frames: Tensor) -> Tensor:  # type: ignore[override]
        """From (B, hops + 1, bins), the samples between the frames: (B, channels, hops * hop)."""
        spread = F.pad(frames, (0, 0, 1, 1)) @ self.weight.flatten(1)
        parts = spread.unflatten(2, (self.out_channels, 4, -1)).unbind(3)
        summed = parts[0][:, 3:] + parts[1][:, 2:-1] + parts[2][:, 1:-2] + parts[3][:, :-3]
        bias = self.bias  # TorchScript narrows the type of a local only
        assert bias is not None
        return summed.transpose(1, 2).flatten(2) + bias[:, None].to(summed.dtype)


class WaveGlow(nn.Module):
    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.hop, bins = materials.features.hop_samples, materials.features.bins
        self.group, self.preemphasis, self.recompute = (
            settings.group,
            settings.preemphasis,
            settings.recompute,
        )
        self.cmvn, self.voices = materials.cmvn, Voices(materials.vocabulary, settings.voice_width)
        self.upsample = Upsample(bins, settings.upsampled, self.hop)
        with torch.no_grad():  # at first it interpolates a projection of each frame
            projections = torch.randn(bins, settings.upsampled, self.group) / math.sqrt(bins)
            window = F.pad(torch.hann_window(2 * self.hop), (self.hop, self.hop))
            self.upsample.weight.copy_(projections.repeat(1, 1, len(window) // self.group) * window)
        conditioning = settings.upsampled * self.group + settings.voice_width
        sizes = map(settings.channels_of, reversed(range(settings.flows)))  # from the noise
        self.flows = nn.ModuleList(Flow(size, conditioning, settings) for size in sizes)

    def to_noise(self, audio: Tensor, frames: Tensor, voices: list[str]) -> tuple[Tensor, Tensor]:
        """For (B, hops * hop) and (B, hops, bins): noise (B, G, T), and the log-determinant."""
        conditioning = self._conditioning(frames, voices)
        signal = fold(audio - self.preemphasis * F.pad(audio[:, :-1], (1, 0)), self.group)
        volume = audio.new_zeros(())
        for flow in self.flows[::-1]:
            step: Any = flow.to_noise
            if self.recompute and torch.is_grad_enabled():
                step = partial(checkpoint, step, use_reentrant=False)
            signal, own = step(signal, conditioning)
            volume = volume + own
        return signal, volume

    def to_audio(self, noise: Tensor, frames: Tensor, voices: list[str]) -> Tensor:
        conditioning, signal = self._conditioning(frames, voices), noise
        for flow in self.flows:
            signal = flow(signal, conditioning)
        return self._deemphasised(unfold(signal))

    def generate(self, frames: Tensor, voices: list[str], sigma: float, seed: int) -> Tensor:
        generator = torch.Generator()
        generator.manual_seed(seed)
        size = [frames.size(0), self.group, frames.size(1) * self.hop // self.group]
        return self.to_audio(
            sigma * torch.randn(size, generator=generator).to(frames), frames, voices
        )

    def _conditioning(self, frames: Tensor, voices: list[str]) -> Tensor:
        # The last hop lies between two frames.
        frames = torch.cat([frames, frames[:, -1:]], 1)
        frames = self.cmvn(frames, torch.full([frames.size(0)], frames.size(1)))
        grouped = self.upsample(frames).unflatten(2, (-1, self.group)).transpose(1, 2).flatten(2)
        return self.voices(grouped, voices).mT.contiguous()

    def _deemphasised(self, audio: Tensor) -> Tensor:
        """y[t] = x[t] + c * y[t - 1], in as many passes as the length has binary digits."""
        factor, distance = self.preemphasis, 1
        while factor > 1e-12 and distance < audio.size(1):
            audio = audio + factor * F.pad(audio[:, :-distance], (distance, 0))
            factor, distance = factor * factor, 2 * distance
        return audio
