"""The forward-backward algorithm: the sum over a transducer lattice's alignments (Graves, 2012).

A lattice has a row per frame and a column per number of labels emitted. From cell (t, u), a
blank leads to (t + 1, u) and the next label to (t, u + 1). Every alignment starts at (0, 0) and
ends with the blank of the last cell. A step's occupancy is the posterior probability that an
alignment takes it. No token id appears here: each cell comes with its two log-probabilities.

Shapes: B utterances, T rows, U + 1 columns.
"""

import importlib.util
import logging
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from stapes.losses.lattice_torch import occupancies as torch_occupancies

log = logging.getLogger(__name__)

# From the arguments of `sum_alignments` to the log-likelihoods, and the two occupancies.
Recursion = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Alignments(NamedTuple):
    """What the forward-backward algorithm finds for a batch of lattices."""

    loss: Tensor  # (B,) negative log-likelihood, the only differentiable part
    blank_occupancy: Tensor  # (B, T, U + 1) probability that an alignment takes this blank
    label_occupancy: Tensor  # (B, T, U + 1) probability that it takes this label


def sum_alignments(blank: Tensor, label: Tensor, rows: Tensor, labels: Tensor) -> Alignments:
    """Sum over all the alignments of each lattice.

    Args:
        blank: Each cell's log-probability of the blank, (B, T, U + 1).
        label: Each cell's log-probability of the next label, (B, T, U + 1).
        rows: The number of rows in each lattice, (B,).
        labels: The number of labels in each, (B,).
    """
    rows, labels = (n.to(blank.device, torch.int64, non_blocking=True) for n in (rows, labels))
    return Alignments(*_Sum.apply(blank.contiguous(), label.contiguous(), rows, labels))


@cache
def recursion_for(device: torch.device) -> Recursion:
    """Choose the implementation: numba on a CPU, Triton on a GPU, or else plain torch."""
    if device.type == "cpu" and importlib.util.find_spec("numba"):
        from stapes.losses import lattice_numba

        return lattice_numba.occupancies
    if runs_triton(device):
        from stapes.losses import lattice_triton

        return lattice_triton.occupancies
    return torch_occupancies


@cache
def runs_triton(device: torch.device) -> bool:
    """Whether this is a GPU on which the losses' Triton kernels work."""
    if device.type != "cuda" or not importlib.util.find_spec("triton"):
        return False
    from stapes.losses import lattice_triton

    try:  # Triton builds its launcher with a C compiler, which a cluster's nodes may lack
        steps, sizes = torch.zeros(1, 2, 2, device=device), torch.ones(1, device=device).long()
        lattice_triton.occupancies(steps, steps, sizes, sizes)
    except Exception as error:
        log.warning("Triton cannot run here (%s), so the losses use plain torch.", error)
        return False
    return True


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor]  # the occupancies


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, blank: Tensor, label: Tensor, rows: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        recursion = recursion_for(blank.device)
        likelihood, *occupancies = recursion(blank.detach(), label.detach(), rows, labels)
        ctx.save_for_backward(*occupancies)
        ctx.mark_non_differentiable(*occupancies)
        ctx.set_materialize_grads(False)
        return -likelihood.to(blank.dtype), occupancies[0], occupancies[1]

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor, *_: None) -> tuple[Tensor, Tensor, None, None]:
        blank_occupancy, label_occupancy = ctx.saved_tensors
        scale = -gradient[:, None, None]
        return scale * blank_occupancy, scale * label_occupancy, None, None
