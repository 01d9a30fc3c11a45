"""The token-and-duration transducer (TDT) loss (Xu et al., 2023), fused with the joiner.

The joiner gives two distributions at each cell (t, u): over tokens, and over the durations 0 to
K - 1. With duration d, the blank leads to (t + d, u) and the next label to (t + d, u + 1). A blank
needs a duration of at least 1. Every alignment ends with a blank that lands exactly on frame T.

Nearly all the work is in the softmax over a large vocabulary, and a trained model's alignments
visit few cells. So each cell first gets a cheap upper bound, and is computed exactly only if
alignments may visit it with a probability above the joiner's `skip_below`.

Shapes: B utterances, T frames, U labels, J joiner width, V vocabulary size, K durations.
"""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F

from stapes.losses import tdt_torch
from stapes.losses.joiner import Joiner
from stapes.losses.lattice import runs_triton
from stapes.losses.transducer import Lattices, lattice_log_probs

# From the steps' log-probabilities (B, T, U + 1, 2 + K), which are the blank's, the next label's
# and the durations', and each lattice's frames and labels (B,). To the log-likelihoods (B,), and
# their gradient: the posterior probability that an alignment makes each of those choices.
Recursion = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

SHORTLIST_GAIN = 4  # bounds are worth computing if the vocabulary is this many times the batch's
MARGIN = 0.1  # a round also takes cells this far below `skip_below`, so that few rounds are needed


def tdt_loss(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    durations: int,
    *,
    blank_id: int = 0,
    sigma: float = 0.0,
) -> Tensor:
    """The TDT loss. It never builds the (B, T, U + 1, V + K) tensor of logits.

    Args:
        joiner: The joiner's last layer, whose V + K outputs are the tokens and then the durations.
        encoded: The encoder's output, projected to (B, T, J).
        predicted: The predictor's output before and after each label, (B, U + 1, J).
        lattices: The targets, and the lengths.
        durations: K. The durations are 0 to K - 1 frames.
        blank_id: The blank's id, which no target may equal.
        sigma: The logit under-normalisation. It is subtracted from the log-probability of every
            step, which favours alignments with few and long steps.

    Returns:
        Each utterance's negative log-likelihood, (B,).

    Raises:
        ValueError: The shapes disagree with `lattices`, those are monotonic, there are fewer than
            two durations, or `blank_id` is not in the vocabulary.
    """
    if durations < 2 or lattices.monotonic:
        raise ValueError("TDT needs the durations 0 and 1, and lattices that are not monotonic")
    joiner.check_blank(blank_id, durations)
    counts = lattices.sizes.frames, lattices.sizes.labels

    def steps_of(joiner: Joiner, lattices: Lattices, blank: int, cells: Tensor | None) -> Tensor:
        steps = lattice_log_probs(joiner, encoded, predicted, lattices, cells, blank, durations)
        return torch.cat([steps[..., :2] - sigma, steps[..., 2:]], -1) if sigma else steps

    most_tokens = int(lattices.target_counts.sum()) + 1
    if not joiner.skip_below or SHORTLIST_GAIN * most_tokens > len(joiner.weight):
        return _Sum.apply(steps_of(joiner, lattices, blank_id, None), *counts)

    # Start from upper bounds, and make exact those of the cells that alignments may visit.
    with torch.no_grad():
        steps = steps_of(*_shortlisted(joiner, lattices, blank_id, durations), None)
    is_bound = lattices.real
    while True:
        occupancy = recursion_for(steps.device)(steps.detach(), *counts)[1][..., :2].sum(-1)
        occupancy = occupancy.nan_to_num(1) * is_bound  # so that a NaN reaches the loss
        if occupancy.max() <= joiner.skip_below:
            return _Sum.apply(steps, *counts)
        cells = occupancy > MARGIN * joiner.skip_below
        joiner = replace(joiner, memory_mb=joiner.memory_mb / 2)  # each round may keep its logits
        steps = torch.where(cells[..., None], steps_of(joiner, lattices, blank_id, cells), steps)
        is_bound = is_bound & ~cells


def _shortlisted(
    joiner: Joiner, lattices: Lattices, blank_id: int, durations: int
) -> tuple[Joiner, Lattices, int]:
    """The joiner, the lattices and the blank's id in a vocabulary of only the batch's own tokens.

    A softmax over fewer tokens can only give each of them a higher probability.
    """
    is_label = lattices.columns[:-1] < lattices.sizes.labels[:, None]
    targets = lattices.targets.masked_fill(~is_label, blank_id)
    tokens, renumbered = F.pad(targets, (1, 0), value=blank_id).unique(return_inverse=True)
    size = len(joiner.weight)
    rows = torch.cat([tokens, torch.arange(size - durations, size, device=tokens.device)])
    return (
        replace(joiner, weight=joiner.weight[rows], bias=joiner.bias[rows]),
        replace(lattices, targets=renumbered[:, 1:]),
        int(renumbered[0, 0]),
    )


@cache
def recursion_for(device: torch.device) -> Recursion:
    """Choose the implementation: numba on a CPU, Triton on a GPU, or else plain torch."""
    if device.type == "cpu" and importlib.util.find_spec("numba"):
        from stapes.losses import tdt_numba

        return tdt_numba.occupancies
    if runs_triton(device):
        from stapes.losses import tdt_triton

        return tdt_triton.occupancies
    return tdt_torch.occupancies


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor]  # the occupancies


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, steps: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
        likelihoods, occupancies = recursion_for(steps.device)(steps.detach(), frames, labels)
        ctx.save_for_backward(occupancies)
        return -likelihoods.to(steps.dtype)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor, None, None]:
        return -gradient[:, None, None, None] * ctx.saved_tensors[0], None, None
