"""The forward-backward algorithm of `stapes.losses.lattice` for GPUs, as a Triton kernel.

A batch takes one launch, with one program for each utterance.

Down a column, alpha[t] = logaddexp(alpha[t - 1] + blank[t - 1], arrivals[t]) is a linear
recurrence in the log semiring, so a parallel scan solves it. A program then takes U steps
rather than T + U, and holds its state in registers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stapes.losses import lattice_torch

IMPOSSIBLE = tl.constexpr(lattice_torch.IMPOSSIBLE)


def occupancies(
    blank: Tensor, label: Tensor, rows: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1) of the blanks and the labels."""
    batch, height, width = blank.shape
    # Transposed, so that the threads of a program read neighbouring addresses.
    blank, label = blank.mT.contiguous(), label.mT.contiguous()
    alpha = torch.empty_like(blank, dtype=torch.float64)
    blanks, emissions = torch.zeros_like(blank), torch.zeros_like(label)
    likelihoods = alpha.new_empty(batch)
    block = triton.next_power_of_2(height)
    with torch.cuda.device_of(blank):
        lattice_kernel[(batch,)](
            *(blank, label, rows, labels, alpha, likelihoods, blanks, emissions, height, width),
            BLOCK=block,
            num_warps=min(max(block // 64, 1), 16),
        )
    return likelihoods, blanks.mT, emissions.mT


@triton.jit
def chain(first_gain: tl.tensor, first_sum: tl.tensor, gain: tl.tensor, total: tl.tensor):  # type: ignore[no-untyped-def]
    """Compose two steps of the form x -> logaddexp(x + gain, total)."""
    carried = first_sum + gain
    larger = tl.maximum(carried, total, propagate_nan=tl.PropagateNan.ALL)
    return first_gain + gain, larger + tl.log(1 + tl.exp(-tl.abs(carried - total)))


@triton.jit(do_not_specialize=["height", "width"])
def lattice_kernel(  # type: ignore[no-untyped-def]
    blank,  # (B, width, height), like label, alpha, blanks and emissions
    label,
    rows,  # (B,), like labels and likelihoods
    labels,
    alpha,
    likelihoods,
    blanks,
    emissions,
    height,
    width,
    BLOCK: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    row_count = tl.load(rows + utterance)
    label_count = tl.load(labels + utterance)
    lane = tl.arange(0, BLOCK)
    inside = lane < row_count
    origin = tl.where(lane == 0, 0.0, IMPOSSIBLE).to(tl.float64)
    lattice = utterance * width * height

    # The forward pass is in float64, because alpha reaches thousands, and the gradient comes from
    # its differences.
    arrivals = origin
    column = tl.full((), 0, tl.int64)
    while column <= label_count:
        cells = lattice + column * height + lane
        from_above = tl.load(blank + cells - 1, inside & (lane > 0), 0.0).to(tl.float64)
        _, reached = tl.associative_scan((from_above, arrivals), 0, chain)
        tl.store(alpha + cells, reached, inside)
        arrivals = reached + tl.load(label + cells, inside, IMPOSSIBLE).to(tl.float64)
        column += 1
    tl.debug_barrier()  # below, each lane reads what another stored

    last = lattice + label_count * height + row_count - 1
    likelihood = tl.load(alpha + last) + tl.load(blank + last).to(tl.float64)
    tl.store(likelihoods + utterance, likelihood)

    # In the backward pass, the lanes run from the last row to the first.
    beta = origin
    column = label_count
    while column >= 0:
        cells = lattice + column * height + row_count - 1 - lane
        downward = tl.load(blank + cells, inside, 0.0).to(tl.float64)
        has_label = inside & (column < label_count)
        by_label = beta + tl.load(label + cells, has_label, IMPOSSIBLE).to(tl.float64)
        exits = tl.where(column == label_count, origin + downward, by_label)
        _, beta = tl.associative_scan((downward, exits), 0, chain)
        reached = tl.load(alpha + cells, inside, IMPOSSIBLE) - likelihood
        emitted = tl.exp(reached + by_label)
        tl.store(emissions + cells, emitted, inside)
        tl.store(blanks + cells, tl.maximum(tl.exp(reached + beta) - emitted, 0.0), inside)
        column -= 1
