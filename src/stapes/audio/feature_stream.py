"""Online feature extraction, for streaming ASR."""

import torch
from torch import Tensor

from stapes.audio.config import FrontEndSettings
from stapes.audio.front_end import build_front_end


class FeatureStream:
    """Gives the same frames as the whole waveform would, each as soon as its samples arrive."""

    def __init__(self, settings: FrontEndSettings) -> None:
        self.front_end, self.dimension = build_front_end(settings), settings.dimension
        self.frame, self.hop = settings.frame_samples, settings.hop_samples
        # The first frames of a piece include reflected padding, so this many are computed again.
        self.margin = -(-self.frame // self.hop)
        self.samples = torch.zeros(0)
        self.first = 0  # the frame at which `samples` begins
        self.done = 0  # the frames returned so far

    def accept(self, samples: Tensor, last: bool = False) -> Tensor:
        """Add (samples,), and return the new frames (frames, bins). `last` flushes the end."""
        self.samples = torch.cat([self.samples, samples])
        complete_frames = (len(self.samples) - self.frame) // self.hop + 1
        if not last and self.first + complete_frames <= self.done:
            return torch.zeros(0, self.dimension)
        frames = self.front_end.piece(self.samples, self.first * self.hop)
        frames = frames[self.done - self.first : None if last else complete_frames]
        self.done += len(frames)
        first = max(0, self.done - self.margin)
        self.samples, self.first = self.samples[(first - self.first) * self.hop :], first
        return frames
