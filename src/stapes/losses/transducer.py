"""The exact transducer (RNN-T) loss, fused with the joiner.

Shapes: B utterances, T frames, U labels, J joiner width, V vocabulary size.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.joiner import Cells, Joiner, cell_log_probs
from stapes.losses.lattice import Alignments, sum_alignments
from stapes.losses.lattice_torch import IMPOSSIBLE


class Sizes(NamedTuple):
    """The sizes of a batch's lattices, each (B,)."""

    frames: Tensor
    labels: Tensor
    rows: Tensor


@dataclass(frozen=True)
class Lattices:
    """The targets and the lengths of a batch, which define its transducer lattices.

    In the standard transducer a label takes no time, so row t is frame t. In the monotonic one
    (Tripathi et al., 2019) every step takes a frame, so cell (t, u) is frame t + u. That is the
    standard lattice with T - U + 1 rows, whose last blank lies past the audio and is free.

    Attributes:
        targets: The labels (B, U), on the model's device. The padding may have any value.
        frame_counts: Each utterance's encoder frames, (B,). Keep them on the CPU, to avoid a
            synchronisation with the GPU.
        target_counts: Each utterance's labels, (B,), likewise on the CPU.
        monotonic: Whether each frame emits exactly one label or blank (icefall's modified RNN-T).
        delay_penalty: What an alignment loses, in nats, for each frame by which it delays a label
            (Kang et al., 2023).
    """

    targets: Tensor
    frame_counts: Tensor
    target_counts: Tensor
    monotonic: bool = False
    delay_penalty: float = 0.0

    def __post_init__(self) -> None:
        if self.frame_counts.min() < 1 or self.rows.min() < 1:
            raise ValueError("an utterance needs a frame, and if monotonic a frame for each label")
        if self.target_counts.max() > self.targets.size(1):
            raise ValueError("target_counts is larger than the targets are wide")

    @cached_property
    def rows(self) -> Tensor:
        """The number of rows in each lattice, (B,)."""
        return self.frame_counts - self.target_counts + 1 if self.monotonic else self.frame_counts

    @cached_property
    def sizes(self) -> Sizes:
        """`frame_counts`, `target_counts` and `rows`, on the device of the targets."""
        sizes = torch.stack([self.frame_counts, self.target_counts, self.rows])
        return Sizes(*sizes.to(self.targets.device, torch.int64, non_blocking=True).unbind())

    @cached_property
    def next_labels(self) -> Tensor:
        """The label that leaves each column, (B, U + 1).

        No alignment takes a label past the end of its targets, so any valid index can stand there.
        """
        past_end = self.columns >= self.sizes.labels[:, None]
        return F.pad(self.targets.long(), (0, 1)).masked_fill(past_end, 0)

    @cached_property
    def columns(self) -> Tensor:
        """The column indices, (U + 1,)."""
        return torch.arange(self.targets.size(1) + 1, device=self.targets.device)

    @cached_property
    def frames(self) -> Tensor:
        """The encoder frame of each cell, (rows, U + 1)."""
        row = torch.arange(int(self.rows.max()), device=self.targets.device)[:, None]
        return row + self.columns * self.monotonic

    @cached_property
    def real(self) -> Tensor:
        """A mask (B, rows, U + 1), true for the cells that have a frame and are not padding."""
        frames, labels, rows = (size[:, None, None] for size in self.sizes)
        inside = (self.frames[:, :1] < rows) & (self.columns <= labels)
        return inside & (self.frames < frames) if self.monotonic else inside

    def count_real(self, columns: Tensor) -> int:
        """The real cells, if each lattice has this many (B,) in every row, and its last cell."""
        return int((self.rows * columns).sum()) - len(self.rows) * self.monotonic

    def sum(self, blank: Tensor, label: Tensor) -> Alignments:
        """Sum over alignments, given log-probabilities (B, rows, U + 1) for the real cells."""
        blank = blank.masked_fill(~self.real, 0.0) if self.monotonic else blank
        if not self.delay_penalty:
            return sum_alignments(blank, label, self.sizes.rows, self.sizes.labels)
        # Counting from the middle of the utterance changes no gradient, and keeps the sums small.
        delays = self.frames - (self.sizes.frames[:, None, None] - 1) / 2
        penalties = self.delay_penalty * delays.to(label.dtype)
        found = sum_alignments(blank, label - penalties, self.sizes.rows, self.sizes.labels)
        # The expected penalty is taken out of the value, which then stays near the plain loss.
        return found._replace(loss=found.loss - (found.label_occupancy * penalties).sum((1, 2)))


def transducer_loss(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    allowed: Tensor | None = None,
    *,
    blank_id: int = 0,
) -> Tensor:
    """The exact transducer (RNN-T) loss. It never builds the (B, T, U + 1, V) tensor of logits.

    Args:
        joiner: The joiner's last layer, and the memory budget.
        encoded: The encoder's output, projected to (B, T, J).
        predicted: The predictor's output before and after each label, (B, U + 1, J).
        lattices: The targets, and the lengths.
        allowed: A mask (B, rows, U + 1) that restricts the alignments to some of the cells.
        blank_id: The blank's id, which no target may equal.

    Returns:
        Each utterance's negative log-likelihood, (B,).

    Raises:
        ValueError: The shapes disagree with `lattices`, or `blank_id` is not in the vocabulary.
    """
    steps = lattice_log_probs(joiner, encoded, predicted, lattices, allowed, blank_id)
    return lattices.sum(*steps.unbind(-1)).loss


def lattice_log_probs(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    allowed: Tensor | None,
    blank_id: int,
    durations: int = 0,
    count: int | None = None,
) -> Tensor:
    """What `cell_log_probs` gives for each real and allowed cell, (B, rows, U + 1, 2 + durations).

    The other cells are `IMPOSSIBLE`. With `allowed`, give the `count` of those cells if it is
    known, so that the host need not wait for a GPU to count them.
    """
    if lattices.frame_counts.max() > encoded.size(1) or predicted.size(1) != len(lattices.columns):
        raise ValueError("encoded must hold every frame, and predicted one more row than targets")
    joiner.check_blank(blank_id, durations)
    if allowed is None:
        wanted, count = lattices.real, lattices.count_real(lattices.target_counts + 1)
    else:
        wanted = lattices.real & allowed
    places = wanted.nonzero() if count is None else wanted.nonzero_static(size=count)
    utterance, row, column = places.unbind(1)
    cells = Cells(
        frame=utterance * encoded.size(1) + lattices.frames[row, column],
        context=utterance * predicted.size(1) + column,
        label=lattices.next_labels[utterance, column],
    )
    sides = encoded.flatten(0, 1), predicted.flatten(0, 1)
    packed = cell_log_probs(joiner, *sides, cells, blank_id, durations)
    grid = packed.new_full((*wanted.shape, packed.size(1)), IMPOSSIBLE)
    return grid.index_put_((utterance, row, column), packed)
