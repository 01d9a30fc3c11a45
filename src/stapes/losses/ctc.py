"""The CTC loss (Graves et al., 2006), and consistency regularisation (CR-CTC; Yao et al., 2024).

Shapes: B utterances, T frames, U tokens, V vocabulary size.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.lattice import runs_triton


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank_id: int
) -> Tensor:
    """The CTC loss, summed over a batch. An utterance with too few frames adds nothing.

    Args:
        log_probs: (B, T, V).
        lengths: Each utterance's frames, (B,).
        targets: (B, U), padded with any token.
        target_lengths: Each utterance's tokens, (B,).
        blank_id: The blank's id.
    """
    if log_probs.dtype == torch.float32 and runs_triton(log_probs.device):
        from stapes.losses import ctc_triton

        return ctc_triton.ctc_losses(log_probs, lengths, targets, target_lengths, blank_id).sum()
    by_frame = log_probs.transpose(0, 1)
    return F.ctc_loss(
        by_frame, targets, lengths, target_lengths, blank_id, reduction="sum", zero_infinity=True
    )


def auxiliary_ctc_loss(
    logits: Tensor, lengths: Tensor, targets: Tensor, *, blank_id: int, pad_id: int
) -> Tensor:
    """`ctc_loss` from logits (B, T, V), and from targets (B, U) that are padded with `pad_id`."""
    log_probs = logits.log_softmax(2, dtype=torch.float32)
    return ctc_loss(log_probs, lengths, targets, (targets != pad_id).sum(1), blank_id)


def consistency_loss(log_probs: Tensor, lengths: Tensor) -> Tensor:
    """The KL divergence between two augmented views, in both directions, summed over the frames.

    In each direction, no gradient flows into the view that serves as the target.

    Args:
        log_probs: (2B, T, V): the first views of B utterances, and then their second views.
        lengths: The frames of each view, (2B,).
    """
    other = log_probs.detach().roll(len(log_probs) // 2, 0)
    divergences = F.kl_div(log_probs, other, reduction="none", log_target=True).sum(2)
    frames = torch.arange(log_probs.size(1), device=log_probs.device)
    return (divergences * (frames < lengths.to(frames.device, non_blocking=True)[:, None])).sum()
