"""Kaldi's MFCC."""

import math

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank

LIFTER = 22


class Mfcc(Fbank):
    """`compute-mfcc-feats --dither=0`."""

    to_cepstra: Tensor

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        self.use_energy, self.scale = settings.use_energy, float(settings.scale)
        bins, orders = settings.bins, torch.arange(settings.cepstra, dtype=torch.float64)
        cosines = torch.cos(math.pi / bins * (torch.arange(bins)[:, None] + 0.5) * orders)
        lifter = 1 + LIFTER / 2 * torch.sin(math.pi * orders / LIFTER)
        weights = cosines * (torch.where(orders == 0, 1.0, 2.0).double() / bins).sqrt() * lifter
        self.register_buffer("to_cepstra", weights.float(), persistent=False)

    def _frames(self, signal: Tensor) -> Tensor:
        cepstra = self._log_mel(signal) @ self.to_cepstra
        if self.use_energy:  # without the frame's mean, and before pre-emphasis
            spread = signal.unfold(0, self.frame, self.hop).var(1, unbiased=False)
            cepstra[:, 0] = (spread * (self.frame * self.scale**2)).clamp_min(self.floor).log()
        return cepstra
