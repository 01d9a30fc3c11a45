"""The forward-backward algorithm of `stapes.losses.lattice` in plain torch, for any device.

It computes one anti-diagonal of the lattice at a time.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

# The log-probability of a forbidden step. It is finite so that differences are never NaN.
IMPOSSIBLE = -1e30


def occupancies(
    blank: Tensor, label: Tensor, rows: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1) of the blanks and the labels."""
    batch, height, width = blank.shape
    device, dtype = blank.device, blank.dtype
    precise = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64
    columns = torch.arange(width, device=device)

    # Skew the lattice so that row d holds the cells with t + u = d. They depend only on row d - 1.
    row_of = torch.arange(height + width, device=device)[:, None] - columns
    inside = (row_of >= 0) & (row_of < rows[:, None, None]) & (columns <= labels[:, None, None])
    index = row_of.clamp(0, height - 1).expand(batch, -1, -1)
    blank = blank.gather(1, index).to(precise).masked_fill(~inside, IMPOSSIBLE)
    inside &= columns < labels[:, None, None]
    label = label.gather(1, index).to(precise).masked_fill(~inside, IMPOSSIBLE)

    def shifted(values: Tensor, by: int) -> Tensor:
        return F.pad(values, (by, -by), value=IMPOSSIBLE)

    alpha, beta = torch.full_like(blank, IMPOSSIBLE), torch.full_like(blank, IMPOSSIBLE)
    alpha[:, 0, 0] = 0
    for d in range(height + width - 1):
        by_label = shifted(alpha[:, d] + label[:, d], 1)
        alpha[:, d + 1] = torch.logaddexp(alpha[:, d] + blank[:, d], by_label)
    beta[torch.arange(batch, device=device), rows + labels, labels] = 0  # past the last blank
    for d in reversed(range(height + width - 1)):
        by_label = label[:, d] + shifted(beta[:, d + 1], -1)
        onward = torch.logaddexp(blank[:, d] + beta[:, d + 1], by_label)
        beta[:, d] = torch.maximum(beta[:, d], onward)

    likelihood = beta[:, 0, 0]
    arrival = alpha[:, :-1] - likelihood[:, None, None]
    unskew = (torch.arange(height, device=device)[:, None] + columns).expand(batch, -1, -1)
    blanks = (arrival + blank[:, :-1] + beta[:, 1:]).gather(1, unskew)
    emissions = (arrival + label[:, :-1] + shifted(beta[:, 1:], -1)).gather(1, unskew)
    return likelihood, blanks.exp().to(dtype), emissions.exp().to(dtype)
