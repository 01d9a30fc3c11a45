"""WaveGlow (Prenger et al., 2019): an invertible map between audio and Gaussian noise.

Shapes: B segments, G samples in a group, T groups.
"""

import math

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from stapes.families.building import Materials
from stapes.families.waveglow.config import ModelSettings
from stapes.nn.wavenet import Head, WaveNet, WeightNormed, fold, unfold
from stapes.synthesis.voices import Voices

QUIETEST_RMS = 1e-4


class Flow(nn.Module):
    """One flow step: an invertible 1×1 convolution (`mix`), and then an affine coupling layer.

    It transforms the last `channels` channels. The others are early outputs, and pass through.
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
        """Map (B, G, T) towards noise. Also returns the log-determinant, summed over the batch."""
        kept, changed = _mixed(self.mix, signal[:, -self.channels :]).chunk(2, 1)
        shift, log_scale = self._coupling(kept, conditioning)
        log_det = signal.size(0) * signal.size(2) * torch.linalg.slogdet(self.mix)[1]
        parts = signal[:, : -self.channels], kept, changed * log_scale.exp() + shift
        return torch.cat(parts, 1), log_det + log_scale.sum()

    def forward(self, signal: Tensor, conditioning: Tensor) -> Tensor:
        """Map (B, G, T) towards audio: the inverse of `to_noise`."""
        kept, changed = signal[:, -self.channels :].chunk(2, 1)
        shift, log_scale = self._coupling(kept, conditioning)
        uncoupled = torch.cat([kept, (changed - shift) * torch.exp(-log_scale)], 1)
        # `inv` would wait for the GPU, to check its result.
        inverse = torch.linalg.inv_ex(self.mix.double())[0].to(uncoupled.dtype)
        return torch.cat([signal[:, : -self.channels], _mixed(inverse, uncoupled)], 1)

    def _coupling(self, kept: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor]:
        halves = self.end(self.wavenet(kept, self.condition(conditioning))).chunk(2, 1)
        return halves[0], halves[1]


def _mixed(matrix: Tensor, signal: Tensor) -> Tensor:
    """The 1×1 convolution. It avoids matmul, in which autocast would round the audio to 8 bits."""
    return (matrix[:, :, None] * signal[:, None]).sum(2)


class Upsample(nn.ConvTranspose1d):
    """The transposed convolution that spreads each mel frame over the four hops around it.

    It is computed as one matrix product and an overlap-add, since torch's own kernel is several
    times slower on a CPU when there are few channels.
    """

    def __init__(self, bins: int, channels: int, hop: int) -> None:
        super().__init__(bins, channels, 4 * hop, hop)

    def forward(self, frames: Tensor) -> Tensor:  # type: ignore[override]
        """Upsample frames (B, hops + 1, bins) to (B, channels, hops × hop), between them."""
        spread = F.pad(frames, (0, 0, 1, 1)) @ self.weight.flatten(1)
        parts = spread.unflatten(2, (self.out_channels, 4, -1)).unbind(3)
        summed = parts[0][:, 3:] + parts[1][:, 2:-1] + parts[2][:, 1:-2] + parts[3][:, :-3]
        bias = self.bias  # TorchScript narrows the type of a local only
        assert bias is not None
        return summed.transpose(1, 2).flatten(2) + bias[:, None].to(summed.dtype)


class WaveGlow(nn.Module):
    """The mel upsampler and the flow steps, which are stored in order from noise to audio."""

    gain: Tensor | None  # a scalar, with `model.normalise`

    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(()) if settings.normalise else None)
        self.hop, bins = materials.front_end.hop_samples, materials.front_end.dimension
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
        """Map audio to noise, as in training.

        Args:
            audio: (B, hops × hop).
            frames: Its mel frames, (B, hops, bins).
            voices: Each segment's voice.

        Returns:
            The noise (B, G, T), and the log-determinant of the Jacobian, summed over the batch.
        """
        conditioning = self._conditioning(frames, voices)
        signal, log_det = fold(self._emphasised(audio), self.group), audio.new_zeros(())
        if self.gain is not None:
            signal, log_det = signal * self.gain, audio.numel() * self.gain.log()
        for flow in self.flows[::-1]:
            assert isinstance(flow, Flow)
            if self.recompute and torch.is_grad_enabled():
                signal, step_log_det = checkpoint(
                    flow.to_noise, signal, conditioning, use_reentrant=False
                )
            else:
                signal, step_log_det = flow.to_noise(signal, conditioning)
            log_det = log_det + step_log_det
        return signal, log_det

    def to_audio(self, noise: Tensor, frames: Tensor, voices: list[str]) -> Tensor:
        """Map noise (B, G, T) to audio (B, hops × hop): the inverse of `to_noise`."""
        conditioning, signal = self._conditioning(frames, voices), noise
        for flow in self.flows:
            if is_scripting() or not (self.recompute and torch.is_grad_enabled()):
                signal = flow(signal, conditioning)
            else:
                signal = checkpoint(flow, signal, conditioning, use_reentrant=False)
        gain = self.gain  # TorchScript narrows the type of a local only
        return self._deemphasised(unfold(signal if gain is None else signal / gain))

    def fit_gain(self, audio: Tensor) -> None:
        """Set `gain` from some training audio, (B, samples)."""
        assert self.gain is not None
        self.gain.copy_(1 / self._emphasised(audio).square().mean().sqrt().clamp_min(QUIETEST_RMS))

    def generate(self, frames: Tensor, voices: list[str], sigma: float, seed: int) -> Tensor:
        """Audio for mel frames (B, hops, bins), from noise with standard deviation `sigma`."""
        generator = torch.Generator()
        generator.manual_seed(seed)
        size = [frames.size(0), self.group, frames.size(1) * self.hop // self.group]
        return self.to_audio(
            sigma * torch.randn(size, generator=generator).to(frames), frames, voices
        )

    def _conditioning(self, frames: Tensor, voices: list[str]) -> Tensor:
        # Each hop lies between two frames, so the last frame is repeated.
        frames = torch.cat([frames, frames[:, -1:]], 1)
        frames = self.cmvn(frames, torch.full([frames.size(0)], frames.size(1)))
        grouped = self.upsample(frames).unflatten(2, (-1, self.group)).transpose(1, 2).flatten(2)
        return self.voices(grouped, voices).mT.contiguous()

    def _emphasised(self, audio: Tensor) -> Tensor:
        return audio - self.preemphasis * F.pad(audio[:, :-1], (1, 0))

    def _deemphasised(self, audio: Tensor) -> Tensor:
        """Undo pre-emphasis, y[t] = x[t] + c × y[t - 1], in at most log2(length) passes."""
        factor, distance = self.preemphasis, 1
        while factor > 1e-12 and distance < audio.size(1):
            audio = audio + factor * F.pad(audio[:, :-distance], (distance, 0))
            factor, distance = factor * factor, 2 * distance
        return audio
