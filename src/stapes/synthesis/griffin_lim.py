"""Audio from mel frames, with no model: fast Griffin-Lim (Perraudin et al., 2013)."""

import torch
from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.audio.tacotron_mel import TacotronMel


class GriffinLim(nn.Module):
    def __init__(self, features: FeatureSettings, iterations: int, seed: int) -> None:
        super().__init__()
        self.features, self.iterations, self.seed = TacotronMel(features), iterations, seed

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """(frames, bins) to that many hops of samples."""
        # The last hop lies between two frames.
        magnitudes = self._magnitudes(torch.cat([frames, frames[-1:]]))
        generator = torch.Generator()
        generator.manual_seed(self.seed)
        turns = torch.rand(magnitudes.shape, generator=generator).to(magnitudes)
        spectrum = torch.polar(magnitudes, 2 * torch.pi * turns)
        before = torch.zeros_like(spectrum)
        for _ in range(self.iterations):
            rebuilt = self.features.spectrum(self._waveform(spectrum))
            spectrum, before = magnitudes * torch.sgn(rebuilt - 0.99 / 1.99 * before), rebuilt
        return self._waveform(spectrum)

    def _magnitudes(self, frames: Tensor) -> Tensor:
        """A spectrum with no negative value that has these mels, by Richardson-Lucy iteration."""
        filters, mels = (
            self.features.mel_weights,
            (frames.float() * self.features.nats).clamp_max(9).exp(),
        )
        spread = (filters / filters.sum(1, keepdim=True).clamp_min(1e-12)).T
        magnitudes = (mels / filters.sum(0).clamp_min(1e-12)) @ spread
        for _ in range(20):
            magnitudes = magnitudes * ((mels / (magnitudes @ filters).clamp_min(1e-12)) @ spread)
        return magnitudes.T

    def _waveform(self, spectrum: Tensor) -> Tensor:
        own = self.features
        return torch.istft(spectrum, own.fft_size, own.hop, own.window.size(0), own.window)
