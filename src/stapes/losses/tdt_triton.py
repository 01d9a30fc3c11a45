"""The forward-backward algorithm of `stapes.losses.tdt` for GPUs, as a Triton kernel.

A batch takes one launch, with two programs for each utterance: one for alpha and one for beta. Each
takes T steps. Within a frame, the labels of duration 0 form a linear recurrence in the log
semiring, so a parallel scan solves it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stapes.losses.lattice_triton import IMPOSSIBLE, chain
from stapes.losses.tdt_torch import Arcs


def occupancies(steps: Tensor, frames: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1, 2 + K)."""
    arcs = Arcs(steps, frames, labels)
    batch, height, width, durations = arcs.blank.shape
    # Transposed, so that the threads of a program read neighbouring addresses.
    blank, label = arcs.blank.mT.contiguous(), arcs.label.mT.contiguous()
    block = triton.next_power_of_2(width)
    with torch.cuda.device_of(steps):
        tdt_kernel[(batch, 2)](
            *(blank, label, frames, arcs.alpha, arcs.beta, height, width),
            DURATIONS=durations,
            BLOCK=block,
            num_warps=min(max(block // 64, 1), 16),
        )
    return arcs.occupancies()


@triton.jit
def _add_arcs(total, cells, arcs, mask):  # type: ignore[no-untyped-def]
    """Add to `total`, in the log semiring, the paths through those cells and arcs."""
    paths = tl.load(cells, mask, IMPOSSIBLE) + tl.load(arcs, mask, IMPOSSIBLE)
    larger = tl.maximum(total, paths, propagate_nan=tl.PropagateNan.ALL)
    return larger + tl.log(1 + tl.exp(-tl.abs(total - paths)))


@triton.jit
def tdt_kernel(  # type: ignore[no-untyped-def]
    blank,  # (B, height, DURATIONS, width), like label
    label,
    frames,  # (B,)
    alpha,  # (B, height + DURATIONS, width), like beta
    beta,
    height,
    width,
    DURATIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    frame_count = tl.load(frames + utterance)
    lane = tl.arange(0, BLOCK)
    inside = lane < width
    has_neighbour = inside & (lane > 0)
    first_cell = utterance * (height + DURATIONS) * width
    first_arc = utterance * height * DURATIONS * width

    step = tl.full((), 0, tl.int64)
    while step < frame_count:
        if tl.program_id(1) == 0:
            cells = alpha + first_cell + step * width + lane
            here = first_arc + step * DURATIONS * width + lane
            total = tl.load(cells, inside, IMPOSSIBLE)
            for d in tl.static_range(1, DURATIONS):
                source, arc = cells - d * width, here - d * (DURATIONS - 1) * width
                total = _add_arcs(total, source, blank + arc, inside & (step >= d))
                total = _add_arcs(total, source - 1, label + arc - 1, has_neighbour & (step >= d))
            instant = tl.load(label + here - 1, has_neighbour, IMPOSSIBLE)
        else:  # the steps run from the last frame to the first, and the lanes from the last column
            frame, column = frame_count - 1 - step, width - 1 - lane
            cells = beta + first_cell + frame * width + column
            here = first_arc + frame * DURATIONS * width + column
            total = tl.load(cells, inside, IMPOSSIBLE)
            for d in tl.static_range(1, DURATIONS):
                target, arc = cells + d * width, here + d * width
                total = _add_arcs(total, target, blank + arc, inside)
                total = _add_arcs(total, target + 1, label + arc, has_neighbour)
            instant = tl.load(label + here, has_neighbour, IMPOSSIBLE)
        tl.debug_barrier()  # several threads may hold one lane, and all must have read its cell
        _, total = tl.associative_scan((instant, total), 0, chain)
        tl.store(cells, total, inside)
        tl.debug_barrier()  # in the next step, each lane reads what its neighbour stored
        step += 1
