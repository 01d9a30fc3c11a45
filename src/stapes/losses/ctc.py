"""The CTC loss (Graves et al., 2006)."""

from torch import Tensor
from torch.nn import functional as F


def ctc_loss(log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """Of (batch, frames, tokens), summed. An utterance with too few frames adds nothing."""
    by_frame = log_probs.transpose(0, 1)
    return F.ctc_loss(
        by_frame, targets, lengths, target_lengths, reduction="sum", zero_infinity=True
    )
