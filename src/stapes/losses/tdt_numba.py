"""The forward-backward algorithm of `stapes.losses.tdt` for CPUs, compiled by numba."""

import math

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.losses.lattice_torch import IMPOSSIBLE

Floats = NDArray[np.floating]


def occupancies(steps: Tensor, frames: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1, 2 + K)."""
    taken = torch.zeros_like(steps)
    lattices = zip(steps.numpy(), frames.tolist(), labels.tolist(), taken.numpy(), strict=True)
    return torch.tensor([_one_lattice(*each) for each in lattices], dtype=torch.float64), taken


@numba.njit(cache=True, nogil=True)
def _one_lattice(steps: Floats, frames: int, labels: int, taken: Floats) -> float:
    # The backward pass gives each cell beta, the log-probability of finishing from it, and the
    # share of that probability which begins with each arc. The forward pass then spreads occupancy
    # by those shares. An arc emits 0 labels (the blank) or 1, and has a duration.
    durations = steps.shape[2] - 2
    beta = np.full((frames + durations, labels + 2), IMPOSSIBLE)
    beta[frames, labels] = 0.0
    shares = np.empty((frames, labels + 1, 2, durations))
    for t in range(frames - 1, -1, -1):
        for u in range(labels, -1, -1):
            arcs, best, total = shares[t, u], IMPOSSIBLE, 0.0
            for emitted in range(2):
                for d in range(durations):
                    is_allowed = t + d < frames if emitted else d > 0
                    onward = beta[t + d, u + emitted] if is_allowed else IMPOSSIBLE
                    arcs[emitted, d] = onward + steps[t, u, emitted] + steps[t, u, 2 + d]
                    best = max(best, arcs[emitted, d])
            for emitted in range(2):
                for d in range(durations):
                    arcs[emitted, d] = math.exp(arcs[emitted, d] - best)
                    total += arcs[emitted, d]
            arcs /= total
            beta[t, u] = best + math.log(total)

    reached = np.zeros_like(beta)
    reached[0, 0] = 1.0
    for t in range(frames):
        for u in range(labels + 1):
            for emitted in range(2):
                for d in range(durations):
                    occupancy = reached[t, u] * shares[t, u, emitted, d]
                    if occupancy < 1e-20:  # denormal numbers would slow every product downstream
                        continue
                    reached[t + d, u + emitted] += occupancy
                    taken[t, u, emitted] += occupancy
                    taken[t, u, 2 + d] += occupancy
    return float(beta[0, 0])
