"""Consistency between two views of the same audio (Yao et al., 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def consistency_loss(log_probs: Tensor, lengths: Tensor) -> Tensor:
    """Each view's KL divergence from the other, which is held fixed, summed over the frames.

    `log_probs` is (2B, T, V): the first views of B utterances, then their second views.
    """
    other = log_probs.detach().roll(len(log_probs) // 2, 0)
    divergences = F.kl_div(log_probs, other, reduction="none", log_target=True).sum(2)
    frames = torch.arange(log_probs.size(1), device=log_probs.device)
    return (divergences * (frames < lengths.to(log_probs.device)[:, None])).sum()
