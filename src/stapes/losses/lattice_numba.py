"""The forward-backward algorithm of `stapes.losses.lattice` for CPUs, compiled by numba."""

import math

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.losses.lattice_torch import IMPOSSIBLE

Floats = NDArray[np.floating]
NEGLIGIBLE = -40.0  # e^-40 is below float64's resolution, so the exp and log can be skipped


def occupancies(
    blank: Tensor, label: Tensor, rows: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1) of the blanks and the labels."""
    blanks, emissions = torch.zeros_like(blank), torch.zeros_like(label)
    arrays = [tensor.numpy() for tensor in (blank, label, blanks, emissions)]
    likelihoods = [
        _one_lattice(arrays[0][b], arrays[1][b], height, count + 1, arrays[2][b], arrays[3][b])
        for b, (height, count) in enumerate(zip(rows.tolist(), labels.tolist(), strict=True))
    ]
    return torch.tensor(likelihoods, dtype=torch.float64), blanks, emissions


@numba.njit(cache=True, nogil=True)
def _one_lattice(
    blank: Floats, label: Floats, height: int, width: int, blanks: Floats, emissions: Floats
) -> float:
    # The backward pass gives each cell beta, the log-probability of finishing from it, and the
    # share of that probability which begins with a blank. The forward pass then spreads occupancy
    # by those shares, and so needs no logarithms.
    beta = np.full(width + 1, IMPOSSIBLE)
    beta[width - 1] = 0.0
    blank_share = np.empty((height, width))
    for t in range(height - 1, -1, -1):
        for u in range(width - 1, -1, -1):
            by_blank = blank[t, u] + beta[u]
            by_label = label[t, u] + beta[u + 1] if u + 1 < width else IMPOSSIBLE
            best, gap = max(by_blank, by_label), -abs(by_blank - by_label)
            if gap < NEGLIGIBLE or best < IMPOSSIBLE / 2:
                beta[u], larger = best, 1.0
            else:
                total = 1.0 + math.exp(gap)
                beta[u], larger = best + math.log(total), 1.0 / total
            blank_share[t, u] = larger if by_blank > by_label else 1.0 - larger

    from_above = np.zeros(width)
    from_above[0] = 1.0
    for t in range(height):
        from_left = 0.0
        for u in range(width):
            occupancy = from_above[u] + from_left
            if occupancy < 1e-20:  # denormal numbers would slow every product downstream
                occupancy = 0.0
            from_above[u] = blanks[t, u] = occupancy * blank_share[t, u]
            from_left = emissions[t, u] = occupancy - from_above[u]
    return float(beta[0])
