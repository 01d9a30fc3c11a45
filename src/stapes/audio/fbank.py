"""Kaldi's log mel filterbank, for batches, on any device."""

import math

import torch
from torch import Tensor, nn

from stapes.audio.config import FeatureSettings

BLOCK_BINS = 16


class Fbank(nn.Module):
    """`compute-fbank-feats --dither=0`. An utterance's features do not depend on its batch."""

    window: Tensor
    mel_weights: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.frame = settings.frame_samples
        self.dimension = settings.dimension
        self.hop = settings.hop_samples
        self.fft_size = settings.fft_size
        self.preemphasis = float(settings.preemphasis)
        self.snip_edges = settings.snip_edges
        self.floor = torch.finfo(torch.float32).eps
        window = window_of(settings.window, self.frame) * settings.scale
        self.register_buffer("window", window.float(), persistent=False)
        weights = _mel_weights(settings, self.fft_size)
        self.register_buffer("mel_weights", weights.float(), persistent=False)
        self.blocks = _nonzero_blocks(weights)

    def frame_count(self, samples: int) -> int:
        if self.snip_edges:
            return max(0, 1 + (samples - self.frame) // self.hop)
        return (samples + self.hop // 2) // self.hop

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Waveforms in [-1, 1] to zero-padded features (batch, frames, bins) and frame counts."""
        counts = [self.frame_count(waveform.size(0)) for waveform in waveforms]
        if max(counts) == 0:
            return self.window.new_zeros(len(counts), 0, self.dimension), torch.tensor(counts)
        # The utterances are laid end to end, each starting on a hop, so that one strided view
        # frames them all. The few frames that straddle two utterances are dropped afterwards.
        spare = (self.frame - 1) // self.hop
        spans = [
            self._span(waveform, counts[row] + spare) for row, waveform in enumerate(waveforms)
        ]
        if len(spans) == 1:
            return self._frames(spans[0].to(self.window))[None, : counts[0]], torch.tensor(counts)
        packed = self._frames(torch.cat(spans).to(self.window))
        features = packed.new_zeros(len(counts), max(counts), packed.size(1))
        start = 0
        for row, count in enumerate(counts):
            features[row, :count] = packed[start : start + count]
            start += count + spare
        return features, torch.tensor(counts)

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """(frames, bins) of a stream's samples from `start`."""
        return self.forward([waveform])[0][0]

    def _span(self, waveform: Tensor, hops: int) -> Tensor:
        """Exactly `hops` hops of samples from the first frame's start, mirrored at both ends."""
        length, wanted = waveform.size(0), hops * self.hop
        before = 0 if self.snip_edges else self.frame // 2 - self.hop // 2
        after = max(0, wanted - before - length)
        if length == 0:
            return waveform.new_zeros(wanted)
        if length >= max(before, after):
            ends = waveform[:before].flip(0), waveform[length - after :].flip(0)
            return torch.cat([ends[0], waveform, ends[1]])[:wanted]
        positions = (torch.arange(wanted, device=waveform.device) - before) % (2 * length)
        return waveform[torch.minimum(positions, 2 * length - 1 - positions)]

    def _frames(self, signal: Tensor) -> Tensor:
        return self._log_mel(signal)

    def _log_mel(self, signal: Tensor) -> Tensor:
        # Kaldi removes each frame's mean and then pre-emphasises it. Both are linear, so the
        # signal is pre-emphasised once, and each frame gives up what is left of its mean.
        leak = 1.0 - self.preemphasis
        emphasised = torch.empty_like(signal)
        torch.sub(signal[1:], signal[:-1], alpha=self.preemphasis, out=emphasised[1:])
        emphasised[0] = 0.0
        raw = signal.unfold(0, self.frame, self.hop)
        frames = emphasised.unfold(0, self.frame, self.hop)
        offsets = raw.mean(1, keepdim=True) * leak
        firsts = raw[:, :1] * leak - offsets  # a frame's first sample precedes itself

        total = frames.size(0)
        block = 2048 if signal.is_cpu else 65536  # frames at once: on a CPU, what fits its cache
        padded = signal.new_zeros(min(block, total), self.fft_size)
        energies = signal.new_empty(total, self.mel_weights.size(1))
        for start in range(0, total, block):
            stop = min(start + block, total)
            windowed = padded[: stop - start, : self.frame]
            torch.sub(frames[start:stop], offsets[start:stop], out=windowed)
            windowed[:, :1] = firsts[start:stop]
            windowed.mul_(self.window)
            spectrum = torch.fft.rfft(padded[: stop - start])
            squares = torch.view_as_real(spectrum).square_()
            power = squares[:, :, 0] + squares[:, :, 1]  # as in Kaldi, no mel bin reaches the last
            for low, high, first, last in self.blocks:
                weights = self.mel_weights[low:high, first:last]
                torch.mm(power[:, low:high], weights, out=energies[start:stop, first:last])
        return energies.clamp_min_(self.floor).log_()


def window_of(name: str, length: int) -> Tensor:
    cosine = torch.cos(2 * math.pi * torch.arange(length, dtype=torch.float64) / (length - 1))
    if name == "hamming":
        return 0.54 - 0.46 * cosine
    return (0.5 - 0.5 * cosine) ** (0.85 if name == "povey" else 1)


def _mel_weights(settings: FeatureSettings, fft_size: int) -> Tensor:
    """Triangles that are evenly spaced and linear on the mel scale, as (fft_size / 2, bins)."""

    def mel(hertz: Tensor) -> Tensor:
        return 1127 * torch.log1p(hertz.double() / 700)

    low, high = mel(torch.tensor([settings.low_hz, settings.top_hz]))
    spacing = (high - low) / (settings.bins + 1)
    centres = low + spacing * torch.arange(1, settings.bins + 1)
    points = mel(torch.arange(fft_size // 2) * (settings.sample_rate / fft_size))
    return (1 - (points[:, None] - centres).abs() / spacing).clamp_min(0)


def _nonzero_blocks(weights: Tensor) -> list[tuple[int, int, int, int]]:
    """Row and column ranges that cover the triangles. They skip four fifths of the matrix."""
    blocks = []
    for first in range(0, weights.size(1), BLOCK_BINS):
        rows = weights[:, first : first + BLOCK_BINS].any(1).nonzero()[:, 0].tolist() or [0]
        blocks.append((rows[0], rows[-1] + 1, first, first + BLOCK_BINS))
    return blocks
