"""The guided attention loss, and metrics of how well a decoder's attention is aligned.

Each function takes the attention weights `alignment` (B, S, N), over S decoder steps and N encoder
positions, and returns a value for each utterance (B,). `steps` and `positions` are the lengths (B,)
of those two axes without padding.
"""

import torch
from torch import Tensor

from stapes.nn.padding import upload, valid_frames


def off_diagonal(alignment: Tensor, steps: Tensor, positions: Tensor, width: float) -> Tensor:
    """The guided attention loss (Tachibana et al., 2018), summed over the steps.

    `width` is the paper's g: the width of the diagonal band, as a fraction of the utterance.
    """
    rows, columns = (
        torch.arange(size, device=alignment.device) / upload(lengths, alignment.device)[:, None]
        for size, lengths in zip(alignment.shape[1:], (steps, positions), strict=True)
    )
    penalty = 1 - torch.exp(-(rows[:, :, None] - columns[:, None]).square() / (2 * width**2))
    return ((alignment * penalty).sum(2) * (rows < 1)).sum(1)


def diagonality(alignment: Tensor, steps: Tensor, positions: Tensor) -> Tensor:
    """The length of the attention peak's path divided by the diagonal's. Jumps raise it above 1."""
    moves = alignment.argmax(2).diff(dim=1).cpu()
    path = (1 + moves.square()).sqrt() * valid_frames(steps.cpu() - 1, moves.size(1), moves.device)
    return path.sum(1) / (steps.cpu().square() + positions.cpu().square()).sqrt()


def mean_peak(alignment: Tensor, steps: Tensor) -> Tensor:
    """The focus rate: the mean of each step's largest weight. It is near 1 for sharp attention."""
    valid = valid_frames(steps, alignment.size(1), alignment.device)
    return (alignment.amax(2) * valid).sum(1) / valid.sum(1)
