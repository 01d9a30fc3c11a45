"""Feature normalisation, inside the model so that every export carries it."""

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
        valid = valid_frames(lengths, features.size(1), features.device)[:, :, None].to(features)
        mean = self.mean
        if self.utterance_mean:
            total = (features * valid).sum(1, keepdim=True)
            mean = mean + total / valid.sum(1, keepdim=True).clamp_min(1)
        return (features - mean) * self.inverse_deviation * valid
