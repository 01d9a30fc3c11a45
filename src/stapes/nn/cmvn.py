"""Feature normalisation, inside the model so that every export carries it."""

from collections.abc import Callable

from torch import Tensor, nn

from stapes.nn.padding import valid_frames

# The attribute in which features that SpecAugment has masked keep their values from before. It goes
# with the tensor, so that each model that reads a batch, a teacher too, normalises in its own way.
UNMASKED = "unmasked"


class Cmvn(nn.Module):
    """With the scope `speaker` it changes nothing: whoever makes a batch knows its speakers."""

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

    def __call__(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Masks must not enter an utterance's own statistics. An export has `forward` alone."""
        if self.scope == "utterance" and hasattr(features, UNMASKED):
            return normalise_then_mask(features, lambda unmasked: self.forward(unmasked, lengths))
        return super().__call__(features, lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, bins), normalised, with zeros for padding."""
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
        """For global statistics."""
        return normalised / self.inverse_deviation + self.mean


def normalise_then_mask(features: Tensor, normalise: Callable[[Tensor], Tensor]) -> Tensor:
    """`normalise` applied to (batch, frames, bins) as they were before any masks, which hold 0."""
    unmasked = getattr(features, UNMASKED, features)
    return normalise(unmasked) * (features == unmasked)


def standardise_each(features: Tensor, lengths: Tensor) -> Tensor:
    """Each bin of each utterance, as NVIDIA's recipes do: (x - mean) / (deviation + 1e-5)."""
    valid = valid_frames(lengths, features.size(1), features.device)[:, :, None].to(features)
    count = valid.sum(1, keepdim=True)
    centred = (features - (features * valid).sum(1, keepdim=True) / count.clamp_min(1)) * valid
    variance = centred.square().sum(1, keepdim=True) / (count - 1).clamp_min(1)
    return centred / (variance.sqrt() + 1e-5)
