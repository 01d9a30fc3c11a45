"""Kaldi's log mel filterbank (fbank) and MFCC features, for batches, on any device.

The mel filters and the DCT are torchaudio's. The framing is ours: torchaudio's `kaldi.fbank` takes
one utterance at a time, and is slower even then (`python -m benchmarks fbank`).
"""

import math

import torch
from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.audio.torchaudio_support import Float64Ranges, import_torchaudio

BLOCK_BINS = 16  # mel bins in one block of the filterbank's matrix
LIFTER = 22  # Kaldi's --cepstral-lifter


class Fbank(nn.Module):
    """Computes what `compute-fbank-feats --dither=0` does, whatever else is in the batch."""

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
        weights = _mel_weights(settings)
        self.register_buffer("mel_weights", weights.float(), persistent=False)
        self.blocks = _nonzero_blocks(weights)

    def frame_count(self, samples: int) -> int:
        """The number of frames in a waveform of that many samples."""
        if self.snip_edges:
            return max(0, 1 + (samples - self.frame) // self.hop)
        return (samples + self.hop // 2) // self.hop

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Compute the features of a batch.

        Args:
            waveforms: Each (samples,), in [-1, 1], at the settings' sample rate.

        Returns:
            The features (batch, frames, bins), padded with zeros, and the frame counts (batch,).
        """
        counts = [self.frame_count(waveform.size(0)) for waveform in waveforms]
        if max(counts) == 0:
            return self.window.new_zeros(len(counts), 0, self.dimension), torch.tensor(counts)
        # The utterances are laid end to end, each starting on a hop, so that one strided view
        # frames them all. The few frames that straddle two utterances are dropped afterwards.
        straddling = (self.frame - 1) // self.hop
        spans = [
            self._span(waveform, counts[row] + straddling) for row, waveform in enumerate(waveforms)
        ]
        if len(spans) == 1:
            return self._frames(spans[0].to(self.window))[None, : counts[0]], torch.tensor(counts)
        packed = self._frames(torch.cat(spans).to(self.window))
        features = packed.new_zeros(len(counts), max(counts), packed.size(1))
        start = 0
        for row, count in enumerate(counts):
            features[row, :count] = packed[start : start + count]
            start += count + straddling
        return features, torch.tensor(counts)

    def piece(self, waveform: Tensor, start: int) -> Tensor:
        """The features (frames, bins) of part of a stream. Its offset `start` has no effect."""
        return self.forward([waveform])[0][0]

    def _span(self, waveform: Tensor, hops: int) -> Tensor:
        """Pad by reflection to `hops` hops of samples, from the start of the first frame."""
        length, padded_length = waveform.size(0), hops * self.hop
        before = 0 if self.snip_edges else self.frame // 2 - self.hop // 2
        after = max(0, padded_length - before - length)
        if length == 0:
            return waveform.new_zeros(padded_length)
        if length >= max(before, after):
            ends = waveform[:before].flip(0), waveform[length - after :].flip(0)
            return torch.cat([ends[0], waveform, ends[1]])[:padded_length]
        positions = (torch.arange(padded_length, device=waveform.device) - before) % (2 * length)
        return waveform[torch.minimum(positions, 2 * length - 1 - positions)]

    def _frames(self, signal: Tensor) -> Tensor:
        return self._log_mel(signal)

    def _log_mel(self, signal: Tensor) -> Tensor:
        # Kaldi removes each frame's mean and then pre-emphasises it. Both are linear, so the
        # whole signal is pre-emphasised once. That leaves `dc_gain` times a frame's mean in the
        # frame, which is then subtracted.
        dc_gain = 1.0 - self.preemphasis
        emphasised = torch.empty_like(signal)
        torch.sub(signal[1:], signal[:-1], alpha=self.preemphasis, out=emphasised[1:])
        emphasised[:1].zero_()
        raw = signal.unfold(0, self.frame, self.hop)
        frames = emphasised.unfold(0, self.frame, self.hop)
        offsets = raw.mean(1, keepdim=True) * dc_gain
        # Kaldi pre-emphasises a frame's first sample against itself.
        first_samples = raw[:, :1] * dc_gain - offsets

        total = frames.size(0)
        block = 2048 if signal.is_cpu else 65536  # frames at once: on a CPU, what fits its cache
        padded = signal.new_zeros(min(block, total), self.fft_size)
        energies = signal.new_empty(total, self.mel_weights.size(1))
        for start in range(0, total, block):
            stop = min(start + block, total)
            windowed = padded[: stop - start, : self.frame]
            torch.sub(frames[start:stop], offsets[start:stop], out=windowed)
            windowed[:, :1] = first_samples[start:stop]
            windowed.mul_(self.window)
            spectrum = torch.fft.rfft(padded[: stop - start])
            squares = torch.view_as_real(spectrum).square_()
            power = squares[:, :, 0] + squares[:, :, 1]  # Kaldi ignores the Nyquist bin
            for low, high, first, last in self.blocks:
                weights = self.mel_weights[low:high, first:last]
                torch.mm(power[:, low:high], weights, out=energies[start:stop, first:last])
        return energies.clamp_min_(self.floor).log_()


def window_of(name: str, length: int) -> Tensor:
    """A symmetric `povey`, `hamming` or `hanning` window, as (length,) in float64."""
    cosine = torch.cos(2 * math.pi * torch.arange(length, dtype=torch.float64) / (length - 1))
    if name == "hamming":
        return 0.54 - 0.46 * cosine
    return (0.5 - 0.5 * cosine) ** (0.85 if name == "povey" else 1)


def _mel_weights(settings: FeatureSettings) -> Tensor:
    """Kaldi's triangular mel filters, as (fft_size / 2, bins) in float64."""
    kaldi = import_torchaudio().compliance.kaldi
    with Float64Ranges():
        weights, _ = kaldi.get_mel_banks(
            num_bins=settings.bins,
            window_length_padded=settings.fft_size,
            sample_freq=settings.sample_rate,
            low_freq=settings.low_hz,
            high_freq=settings.top_hz,
            vtln_low=0,
            vtln_high=0,
            vtln_warp_factor=1.0,  # no VTLN
        )
    return weights.T.contiguous()


def _nonzero_blocks(weights: Tensor) -> list[tuple[int, int, int, int]]:
    """Row and column ranges that cover the filters. The other four fifths of the matrix are 0."""
    blocks = []
    for first in range(0, weights.size(1), BLOCK_BINS):
        rows = weights[:, first : first + BLOCK_BINS].any(1).nonzero()[:, 0].tolist() or [0]
        blocks.append((rows[0], rows[-1] + 1, first, first + BLOCK_BINS))
    return blocks


class Mfcc(Fbank):
    """Computes what `compute-mfcc-feats --dither=0` does, as (batch, frames, cepstra)."""

    to_cepstra: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        self.use_energy, self.scale = settings.use_energy, float(settings.scale)
        create_dct = import_torchaudio().functional.create_dct
        with Float64Ranges():
            dct = create_dct(settings.cepstra, settings.bins, norm="ortho").contiguous()
        orders = torch.arange(settings.cepstra, dtype=torch.float64)
        lifter = 1 + LIFTER / 2 * torch.sin(math.pi * orders / LIFTER)
        self.register_buffer("to_cepstra", (dct * lifter).float(), persistent=False)

    def _frames(self, signal: Tensor) -> Tensor:
        cepstra = self._log_mel(signal) @ self.to_cepstra
        if self.use_energy:  # Kaldi's raw energy: after DC removal, before pre-emphasis
            variance = signal.unfold(0, self.frame, self.hop).var(1, unbiased=False)
            cepstra[:, 0] = (variance * (self.frame * self.scale**2)).clamp_min(self.floor).log()
        return cepstra
