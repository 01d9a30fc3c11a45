"""Cepstral mean and variance normalisation (CMVN), inside the model so that exports carry it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from stapes.nn.padding import valid_frames

# SpecAugment leaves the unmasked features in this attribute of the masked tensor. Each model that
# reads the batch, including a teacher, can then take its own statistics from the unmasked values.
UNMASKED = "unmasked"


class Cmvn(nn.Module):
    """Normalises features, and sets their padding to zero.

    Args:
        mean: The training set's mean, (bins,).
        deviation: Its standard deviation, (bins,).
        utterance_mean: With the `global` scope, also subtract each utterance's own mean.
        scope: `global` uses the statistics given here, and `utterance` each utterance's own. With
            `speaker` the caller normalises, since only it knows the speakers of a batch.
    """

    mean: Tensor
    inverse_deviation: Tensor

    def __init__(
        self, mean: Tensor, deviation: Tensor, utterance_mean: bool, scope: str = "global"
    ) -> None:
        super().__init__()
        self.utterance_mean, self.scope = utterance_mean, scope
        # Not in the state dict: a bundle keeps the statistics in a file of their own.
        self.register_buffer("mean", mean.float(), persistent=False)
        self.register_buffer("inverse_deviation", (1 / deviation).float(), persistent=False)

    @classmethod
    def identity(cls, dimension: int) -> "Cmvn":
        """The module for a model without CMVN, which only sets the padding to zero."""
        return cls(torch.zeros(dimension), torch.ones(dimension), utterance_mean=False)

    def __call__(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Keep SpecAugment's masks out of per-utterance statistics. Exports use only `forward`."""
        if self.scope == "utterance" and hasattr(features, UNMASKED):
            return normalise_then_mask(features, lambda unmasked: self.forward(unmasked, lengths))
        return super().__call__(features, lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Normalise features (batch, frames, bins) of these `lengths`, and zero their padding."""
        if self.scope == "utterance":
            return standardise_each(features, lengths)
        valid = valid_frames(lengths, features.size(1), features.device)[:, :, None].to(features)
        if self.scope == "speaker":
            return features * valid
        mean = self.mean
        if self.utterance_mean:
            total = (features * valid).sum(1, keepdim=True)
            mean = mean + total / valid.sum(1, keepdim=True).clamp_min(1)
        return (features - mean) * self.inverse_deviation * valid

    def undo(self, normalised: Tensor) -> Tensor:
        """Map normalised features (..., bins) back to raw ones, with the global statistics."""
        return normalised / self.inverse_deviation + self.mean


def normalise_then_mask(features: Tensor, normalise: Callable[[Tensor], Tensor]) -> Tensor:
    """Normalise the unmasked features (batch, frames, bins), then zero what SpecAugment masked."""
    unmasked = getattr(features, UNMASKED, features)
    return normalise(unmasked) * (features == unmasked)


def standardise_each(features: Tensor, lengths: Tensor) -> Tensor:
    """Per-utterance CMVN of features (batch, frames, bins), with zeros for padding.

    Each bin becomes (x - mean) / (deviation + 1e-5), as in NVIDIA's recipes.
    """
    valid = valid_frames(lengths, features.size(1), features.device)[:, :, None].to(features)
    count = valid.sum(1, keepdim=True)
    centred = (features - (features * valid).sum(1, keepdim=True) / count.clamp_min(1)) * valid
    variance = centred.square().sum(1, keepdim=True) / (count - 1).clamp_min(1)
    return centred / (variance.sqrt() + 1e-5)
