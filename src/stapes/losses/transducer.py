"""The exact transducer loss, fused with the joiner.

Shapes: B utterances, T frames, U labels, J joiner width, V vocabulary size.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.joiner import BLANK, Cells, Joiner, cell_log_probs
from stapes.losses.lattice import Alignments, sum_alignments
from stapes.losses.lattice_torch import IMPOSSIBLE


@dataclass(frozen=True)
class Lattices:
    """The lattices of a batch.

    In the standard transducer a label takes no time, so row t is frame t. In the monotonic one
    (Tripathi et al., 2019) every step takes a frame, so cell (t, u) is frame t + u. That is the
    standard lattice with T - U + 1 rows, whose last blank lies past the audio and is free.
    """

    targets: Tensor  # (B, U) on the device, padded with anything
    frame_counts: Tensor  # (B,) best kept on the host, which spares a synchronisation
    target_counts: Tensor  # (B,) likewise
    monotonic: bool = False

    def __post_init__(self) -> None:
        if self.frame_counts.min() < 1 or self.rows.min() < 1:
            raise ValueError("an utterance needs a frame, and if monotonic a frame for each label")
        if self.target_counts.max() > self.targets.size(1):
            raise ValueError("target_counts is larger than the targets are wide")

    @cached_property
    def rows(self) -> Tensor:
        return self.frame_counts - self.target_counts + 1 if self.monotonic else self.frame_counts

    @cached_property
    def next_labels(self) -> Tensor:
        """(B, U + 1) the label that leaves each column; the blank where none does."""
        past_end = self.columns >= self._per_lattice(self.target_counts)[:, 0]
        return F.pad(self.targets.long(), (0, 1)).masked_fill(past_end, BLANK)

    @cached_property
    def columns(self) -> Tensor:
        return torch.arange(self.targets.size(1) + 1, device=self.targets.device)

    @cached_property
    def frames(self) -> Tensor:
        """(rows, U + 1) the frame of each cell."""
        row = torch.arange(int(self.rows.max()), device=self.targets.device)[:, None]
        return row + self.columns * self.monotonic

    @cached_property
    def real(self) -> Tensor:
        """(B, rows, U + 1) true for the cells that have a frame and are not padding."""
        return (
            (self.frames[:, :1] < self._per_lattice(self.rows))
            & (self.columns <= self._per_lattice(self.target_counts))
            & (self.frames < self._per_lattice(self.frame_counts))
        )

    def sum(self, blank: Tensor, label: Tensor) -> Alignments:
        """Sum over alignments, given log-probabilities (B, rows, U + 1) for the real cells."""
        blank = blank.masked_fill(~self.real, 0.0) if self.monotonic else blank
        return sum_alignments(blank, label, self.rows, self.target_counts)

    def _per_lattice(self, counts: Tensor) -> Tensor:
        return counts.to(self.targets.device, non_blocking=True)[:, None, None]


def transducer_loss(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    allowed: Tensor | None = None,
) -> Tensor:
    """Each utterance's negative log-likelihood, (B,). The blank is token 0.

    `encoded` is (B, T, J) and `predicted` is (B, U + 1, J). No (B, T, U + 1, V) tensor is made.
    `allowed`, a mask (B, rows, U + 1), keeps the alignments to some of the cells.
    """
    if lattices.frame_counts.max() > encoded.size(1) or predicted.size(1) != len(lattices.columns):
        raise ValueError("encoded must hold every frame, and predicted one more row than targets")
    wanted = lattices.real if allowed is None else lattices.real & allowed
    utterance, row, column = wanted.nonzero().unbind(1)
    cells = Cells(
        frame=utterance * encoded.size(1) + lattices.frames[row, column],
        context=utterance * predicted.size(1) + column,
        label=lattices.next_labels[utterance, column],
    )
    packed = cell_log_probs(joiner, encoded.flatten(0, 1), predicted.flatten(0, 1), cells)
    grid = packed.new_full((*wanted.shape, 2), IMPOSSIBLE)
    blank, label = grid.index_put_((utterance, row, column), packed).unbind(-1)
    return lattices.sum(blank, label).loss
