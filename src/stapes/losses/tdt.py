"""The token-and-duration transducer (TDT) loss (Xu et al., 2023), fused with the joiner.

The joiner gives two distributions at each cell (t, u): over tokens, and over the durations 0 to
K - 1. With duration d, the blank leads to (t + d, u) and the next label to (t + d, u + 1). A blank
needs a duration of at least 1. Every alignment ends with a blank that lands exactly on frame T.

Shapes: B utterances, T frames, U labels, J joiner width, V vocabulary size, K durations.
"""

import importlib.util
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from stapes.losses import lattice, lattice_torch, tdt_torch
from stapes.losses.joiner import Joiner
from stapes.losses.transducer import Lattices, lattice_log_probs

# From the steps' log-probabilities (B, T, U + 1, 2 + K), which are the blank's, the next label's
# and the durations', and each lattice's frames and labels (B,). To the log-likelihoods (B,), and
# their gradient: the posterior probability that an alignment makes each of those choices.
Recursion = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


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
    steps = lattice_log_probs(joiner, encoded, predicted, lattices, None, blank_id, durations)
    if sigma:
        steps = torch.cat([steps[..., :2] - sigma, steps[..., 2:]], -1)
    counts = lattices.frame_counts, lattices.target_counts
    return _Sum.apply(steps, *(n.to(steps.device, torch.int64, non_blocking=True) for n in counts))


@cache
def recursion_for(device: torch.device) -> Recursion:
    """Choose the implementation: numba on a CPU, Triton on a GPU, or else plain torch."""
    if device.type == "cpu" and importlib.util.find_spec("numba"):
        from stapes.losses import tdt_numba

        return tdt_numba.occupancies
    if device.type == "cuda" and lattice.recursion_for(device) is not lattice_torch.occupancies:
        from stapes.losses import tdt_triton  # RNN-T's kernel has shown that Triton runs here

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
