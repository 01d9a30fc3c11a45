"""Feature normalisation, inside the model so that every export carries it."""

import torch
from torch import Tensor, nn

from stapes.nn.padding import valid_frames


class Cmvn(nn.Module):
    mean: Tensor
    inverse_deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor, utterance_mean: bool) -> None:
        super().__init__()
        self.utterance_mean = utterance_mean
        # Not in the state dict: a bundle keeps the statistics in a file of their own.
        self.register_buffer("mean", mean.float(), persistent=False)
        self.register_buffer("inverse_deviation", (1 / deviation).float(), persistent=False)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, bins), normalised, with zeros for padding."""
        padding = ~valid_frames(lengths, features.size(1), features.device)[:, :, None]
        if self.utterance_mean:
            counts = torch.sum(~padding, dim=1, keepdim=True).clamp_min(1)
            features = features - features.masked_fill(padding, 0.0).sum(1, keepdim=True) / counts
        return ((features - self.mean) * self.inverse_deviation).masked_fill(padding, 0.0)
