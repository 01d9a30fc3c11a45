"""Features of audio that arrives in pieces."""

import torch
from torch import Tensor

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end


class FeatureStream:
    """Gives the very frames that the whole waveform would, each as soon as its samples are in."""

    def __init__(self, settings: FeatureSettings) -> None:
        self.front_end, self.dimension = build_front_end(settings), settings.dimension
        self.frame, self.hop = settings.frame_samples, settings.hop_samples
        self.margin = -(-self.frame // self.hop)  # frames that a piece's mirrored start spoils
        self.samples = torch.zeros(0)
        self.first = 0  # the frame at which `samples` begins
        self.done = 0

    def accept(self, samples: Tensor, last: bool = False) -> Tensor:
        """The new frames, as (frames, bins)."""
        self.samples = torch.cat([self.samples, samples])
        whole = (len(self.samples) - self.frame) // self.hop + 1
        if not last and self.first + whole <= self.done:
            return torch.zeros(0, self.dimension)
        frames = self.front_end.piece(self.samples, self.first * self.hop)
        frames = frames[self.done - self.first : None if last else whole]
        self.done += len(frames)
        first = max(0, self.done - self.margin)
        self.samples, self.first = self.samples[(first - self.first) * self.hop :], first
        return frames
