"""A vocoder that needs no training: fast Griffin-Lim (Perraudin et al., 2013).

torchaudio's `griffinlim` draws its first phases from torch's global generator, so an export could
not repeat its audio. With `InverseMelScale` it also ends further from the mel spectrogram that it
was given (`python -m benchmarks audio`).
"""

import torch
from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.audio.mel_spectrogram import TacotronMel


class GriffinLim(nn.Module):
    """Turns Tacotron2's log mel spectrograms into audio.

    Args:
        features: The settings that the spectrograms were computed with.
        iterations: How many times the phases are refined.
        seed: Seeds the random phases that it starts from.
    """

    def __init__(self, features: FeatureSettings, iterations: int, seed: int) -> None:
        super().__init__()
        self.features, self.iterations, self.seed = TacotronMel(features), iterations, seed

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """Turn log mels (frames, bins) into a waveform (frames * hop,). `voice` has no effect."""
        # The inverse STFT ends at the centre of its last frame, so the last hop needs one more.
        magnitudes = self._magnitudes(torch.cat([frames, frames[-1:]]))
        generator = torch.Generator()
        generator.manual_seed(self.seed)
        phases = torch.rand(magnitudes.shape, generator=generator).to(magnitudes)
        spectrum = torch.polar(magnitudes, 2 * torch.pi * phases)
        previous = torch.zeros_like(spectrum)
        for _ in range(self.iterations):  # with a momentum of 0.99
            rebuilt = self.features.spectrum(self._waveform(spectrum))
            spectrum, previous = magnitudes * torch.sgn(rebuilt - 0.99 / 1.99 * previous), rebuilt
        return self._waveform(spectrum)

    def _magnitudes(self, frames: Tensor) -> Tensor:
        """Invert the mel filters to non-negative STFT magnitudes, by Richardson-Lucy iteration."""
        filters = self.features.mel_weights
        mels = (frames.float() * self.features.nats).clamp_max(9).exp()
        mel_to_linear = (filters / filters.sum(1, keepdim=True).clamp_min(1e-12)).T
        magnitudes = (mels / filters.sum(0).clamp_min(1e-12)) @ mel_to_linear
        for _ in range(20):
            magnitudes = magnitudes * (
                (mels / (magnitudes @ filters).clamp_min(1e-12)) @ mel_to_linear
            )
        return magnitudes.T

    def _waveform(self, spectrum: Tensor) -> Tensor:
        stft = self.features
        return torch.istft(spectrum, stft.fft_size, stft.hop, stft.window.size(0), stft.window)
