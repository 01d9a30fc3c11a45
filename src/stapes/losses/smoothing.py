"""Cross-entropy with label smoothing (Szegedy et al., 2016)."""

import math

from torch import Tensor
from torch.nn import functional as F


def smoothed_loss(log_probs: Tensor, labels: Tensor, valid: Tensor, smoothing: float) -> Tensor:
    """The KL divergence of (..., V) from a target that shares `smoothing` among the wrong labels.

    It is summed over the `valid` places.
    """
    right = log_probs.gather(-1, labels[..., None])[..., 0]
    if not smoothing:
        return -(right * valid).sum()
    on, off = 1 - smoothing, smoothing / (log_probs.size(-1) - 1)
    entropy = -on * math.log(on) - smoothing * math.log(off)
    return -((on * right + off * (log_probs.sum(-1) - right) + entropy) * valid).sum()


def sentence_loss(log_probs: Tensor, tokens: Tensor, smoothing: float) -> Tensor:
    """Of (N, U + 1, V) for sentences (N, U), which are padded with zeros, and for their ends."""
    valid = F.pad(tokens, (1, 0), value=1) != 0
    return smoothed_loss(log_probs, F.pad(tokens, (0, 1)), valid, smoothing)
