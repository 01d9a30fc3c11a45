"""The CTC loss (Graves et al., 2006)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def auxiliary_ctc_loss(logits: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
    """For targets that are padded with blanks."""
    log_probs = logits.log_softmax(2, dtype=torch.float32)
    return ctc_loss(log_probs, lengths.cpu(), targets, targets.count_nonzero(1).cpu())


def ctc_loss(log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """Of (batch, frames, tokens), summed. An utterance with too few frames adds nothing."""
    by_frame = log_probs.transpose(0, 1)
    return F.ctc_loss(
        by_frame, targets, lengths, target_lengths, reduction="sum", zero_infinity=True
    )
