"""The forward-backward algorithm of `stapes.losses.tdt` in plain torch, for any device.

It computes one frame at a time. Within a frame, only labels of duration 0 join the cells, and that
linear recurrence is a cumulative sum.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.lattice_torch import IMPOSSIBLE


class Arcs:
    """The arcs of a batch of lattices, and the tables that a recursion fills.

    Attributes:
        blank: The log-probability of the blank with each duration, (B, T, U + 1, K). It is
            `IMPOSSIBLE` for an arc that no alignment may take.
        label: The same for the next label.
        alpha: The log-probability of reaching each cell, (B, T + K, U + 1).
        beta: That of finishing from it. It starts with 0 where the alignments end.
    """

    def __init__(self, steps: Tensor, frames: Tensor, labels: Tensor) -> None:
        batch, height, width, durations = steps[..., 2:].shape
        self.dtype, device = steps.dtype, steps.device
        steps = steps.to(torch.float32 if device.type == "mps" else torch.float64)  # MPS lacks it
        duration = torch.arange(durations, device=device)
        landing = torch.arange(height, device=device)[:, None, None] + duration
        column = torch.arange(width, device=device)[:, None]
        end, count = frames[:, None, None, None], labels[:, None, None, None]
        has_blank = (duration > 0) & (landing <= end) & (column <= count)
        has_label = (landing < end) & (column < count)
        self.blank = torch.where(has_blank, steps[..., :1] + steps[..., 2:], IMPOSSIBLE)
        self.label = torch.where(has_label, steps[..., 1:2] + steps[..., 2:], IMPOSSIBLE)
        self.alpha = steps.new_full((batch, height + durations, width), IMPOSSIBLE)
        self.beta = self.alpha.clone()
        self.alpha[:, 0, 0] = 0
        self.beta[torch.arange(batch, device=device), frames, labels] = 0

    def occupancies(self) -> tuple[Tensor, Tensor]:
        """From the filled tables: the log-likelihoods, and the occupancies (B, T, U + 1, 2 + K)."""
        _, height, _, durations = self.blank.shape
        likelihoods = self.beta[:, 0, 0]
        arrival = (self.alpha[:, :height] - likelihoods[:, None, None])[..., None]
        onward = self.beta.unfold(1, durations, 1)[:, :height]
        blanks = (arrival + self.blank + onward).exp()
        labels = (arrival + self.label + F.pad(onward, (0, 0, -1, 1), value=IMPOSSIBLE)).exp()
        taken = blanks.sum(3, keepdim=True), labels.sum(3, keepdim=True), blanks + labels
        return likelihoods, torch.cat(taken, 3).to(self.dtype)


def occupancies(steps: Tensor, frames: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The log-likelihoods (B,), and the occupancies (B, T, U + 1, 2 + K)."""
    arcs = Arcs(steps, frames, labels)
    alpha, beta, blank, label = arcs.alpha, arcs.beta, arcs.blank.mT, arcs.label.mT
    _, height, durations, _ = blank.shape

    def shifted(values: Tensor, by: int) -> Tensor:
        return F.pad(values, (by, -by), value=IMPOSSIBLE)

    # The log-probability of crossing a frame from column 0. Past a lattice's edge, any will do.
    instant = label[:, :, 0].masked_fill(label[:, :, 0] <= IMPOSSIBLE, 0)
    crossing = instant.cumsum(2) - instant
    for t in range(height):
        later = slice(t + 1, t + durations)
        alpha[:, t] = crossing[:, t] + (alpha[:, t] - crossing[:, t]).logcumsumexp(1)
        here = alpha[:, t, None]
        arrivals = torch.logaddexp(here + blank[:, t, 1:], shifted(here + label[:, t, 1:], 1))
        alpha[:, later] = torch.logaddexp(alpha[:, later], arrivals)
    for t in reversed(range(height)):
        onward = beta[:, t + 1 : t + durations]
        by_label = label[:, t, 1:] + shifted(onward, -1)
        exits = torch.logaddexp(blank[:, t, 1:] + onward, by_label).logsumexp(1)
        finishing = (exits + crossing[:, t]).flip(1).logcumsumexp(1).flip(1) - crossing[:, t]
        beta[:, t] = torch.maximum(beta[:, t], finishing)
    return arcs.occupancies()
