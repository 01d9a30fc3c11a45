"""The transducer's joiner (joint network), fused with the log-softmax, within a memory budget.

The loss needs only two of a lattice cell's V log-probabilities: the blank's and the next label's.
So the cells go through the joiner in chunks that fit the budget. The backward pass skips the cells
that almost no alignment visits. It recomputes the others' logits, unless all the logits fitted the
budget and were kept. A TDT's joiner has further outputs, the durations, with their own softmax.

Shapes: N cells, n of them in a chunk, J joiner width, V vocabulary size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.lattice import runs_triton
from stapes.losses.matmul import product

GRAIN = 256  # a chunk's size is a multiple of this, since oneDNN generates code for each new shape
MASKS = 1024  # each cell takes one of this many dropout masks, so that none is stored per cell
CPU_CHUNK_BYTES = 16 << 20  # larger chunks fall out of a CPU's cache, and run slower


@dataclass(frozen=True)
class Joiner:
    """A joiner's last layer: logits = activation(encoded + predicted) @ weight.T + bias.

    Attributes:
        weight: (V, J).
        bias: (V,).
        activation: Applied to the sum of the encoder's and the predictor's outputs.
        memory_mb: The limit on the loss's working memory, in MiB.
        skip_below: The backward pass skips the cells whose gradient is at most this share of the
            largest one.
        dropout: The dropout after the activation. Give 0 in evaluation.
    """

    weight: Tensor
    bias: Tensor
    activation: Literal["relu", "tanh"] = "relu"
    memory_mb: float = 256
    skip_below: float = 1e-8
    dropout: float = 0.0

    def check_blank(self, blank_id: int, durations: int = 0) -> None:
        """Raise ValueError unless the id is one of the V tokens. torchaudio's -1 is not."""
        tokens = len(self.weight) - durations
        if not 0 <= blank_id < tokens:
            raise ValueError(f"blank_id must be from 0 to {tokens - 1}, not {blank_id}")


class Cells(NamedTuple):
    """A flat list of lattice cells, from any utterances of a batch."""

    frame: Tensor  # (N,) row of the flattened encoder output
    context: Tensor  # (N,) row of the flattened predictor output
    label: Tensor  # (N,) the label that comes next


def cell_log_probs(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    cells: Cells,
    blank_id: int,
    durations: int = 0,
) -> Tensor:
    """Run the joiner on each cell.

    Args:
        joiner: Its last layer.
        encoded: The encoder's output, flattened to (frames of the batch, J).
        predicted: The predictor's output, flattened likewise.
        cells: Which rows of those two to join.
        blank_id: The blank's id.
        durations: How many of the joiner's last outputs are durations, and not tokens.

    Returns:
        (N, 2 + durations): the log-probabilities of the blank, of the next label and of each
            duration, in float32 or better.
    """
    device = encoded.device.type
    dtype = joiner.weight.dtype
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    dropout = _Dropout(joiner, len(cells.label), dtype)
    work = Work(joiner, cells, blank_id, durations, dtype, dropout)
    with torch.autocast(device, enabled=False):
        return _CellLogProbs.apply(encoded, predicted, joiner.weight, joiner.bias, work)


class _Dropout:
    """Dropout that gives a cell the same mask in the forward and the backward pass."""

    def __init__(self, joiner: Joiner, cells: int, dtype: torch.dtype) -> None:
        self.masks: Tensor | None = None  # (MASKS, J)
        device = joiner.weight.device
        if joiner.dropout:
            ones = torch.ones(MASKS, joiner.weight.size(1), dtype=dtype, device=device)
            self.masks = F.dropout(ones, joiner.dropout)
            self.choices = torch.randint(MASKS, (cells,), device=device)

    def __call__(self, rows: Tensor, cells: Tensor) -> Tensor:
        """Apply the masks of the cells with these indices (n,) to their rows (n, J)."""
        if self.masks is None:
            return rows
        return self.masks.index_select(0, self.choices[cells]).mul_(rows)


class Work(NamedTuple):
    """What the forward and the backward pass share, apart from the differentiable operands."""

    joiner: Joiner
    cells: Cells
    blank_id: int
    durations: int
    dtype: torch.dtype  # in which the joiner runs
    dropout: _Dropout


class Chunks:
    """Runs the joiner on chunks of cells. A chunk is given by the cells' indices (n,).

    Args:
        operands: The encoder's and the predictor's outputs, and the joiner's weight and bias.
        work: The rest.
    """

    def __init__(self, operands: Sequence[Tensor], work: Work) -> None:
        self.work, dtype = work, work.dtype
        self.encoded, self.predicted, self.weight, self.bias = (x.to(dtype) for x in operands)
        self.precise = torch.promote_types(dtype, torch.float32)
        budget = work.joiner.memory_mb * 2**20 / 2  # half for a chunk, and half for logits to keep
        self.max_kept_cells = int(budget / (len(self.weight) * dtype.itemsize))
        if self.weight.is_cpu:
            # Each chunk reads the whole weight, so one that outgrows the cache needs larger chunks.
            budget = min(budget, max(CPU_CHUNK_BYTES, 3 * self.weight.nbytes))
        max_cells = max(1, int(budget / self.bytes_for_a_cell()))
        self.grain = min(max_cells, GRAIN)
        self.size = max_cells - max_cells % self.grain

    def bytes_for_a_cell(self) -> int:
        """At its peak a cell holds about three rows each of hidden values and of logits."""
        return 3 * sum(self.weight.shape) * self.precise.itemsize

    def forward(self, log_probs: Tensor, kept: Tensor | None) -> None:
        """Fill in every cell's log-probabilities (N, 2 + durations), and any logits to keep."""
        durations = self.work.durations
        for chunk, count in self._split(torch.arange(len(log_probs), device=log_probs.device)):
            logits = self._logits(self.work.dropout(self._hidden(chunk), chunk))
            if kept is not None:
                kept.index_copy_(0, chunk[:count], logits[:count])
            if durations:
                log_probs[chunk[:count], 2:] = self._take_durations(logits)[:count]
            pairs = logits.log_softmax(1, dtype=self.precise).gather(1, self._tokens(chunk))
            log_probs[chunk[:count], :2] = pairs[:count]

    def backward(
        self, visited: Tensor, gradient: Tensor, kept: Tensor | None, totals: Sequence[Tensor]
    ) -> None:
        """Add to the operands' gradients what comes from the `visited` rows of `gradient`."""
        d_encoded, d_predicted, d_weight, d_bias = totals
        cells, durations, dropout = self.work.cells, self.work.durations, self.work.dropout
        for chunk, count in self._split(visited):
            incoming = gradient[chunk]
            incoming[count:] = 0
            hidden = self._hidden(chunk)
            dropped = dropout(hidden, chunk)
            logits = self._logits(dropped) if kept is None else kept.index_select(0, chunk)
            pairs, d_durations = incoming[:, :2], incoming[:, 2:]
            if durations:
                shares = self._take_durations(logits).exp_()
                d_durations = d_durations - shares * d_durations.sum(1, keepdim=True)
            d_logits = logits.softmax(1, dtype=self.precise)
            d_logits.mul_(-pairs.sum(1, keepdim=True)).scatter_add_(1, self._tokens(chunk), pairs)
            d_logits[:, d_logits.size(1) - durations :] = d_durations
            d_bias += d_logits.sum(0)
            d_logits = d_logits.to(hidden.dtype)
            d_weight += product(d_logits.T, dropped.T)
            d_hidden = dropout(product(d_logits, self.weight.T), chunk)
            d_sum = self._activation_backward(d_hidden, hidden).to(self.precise)
            d_encoded.index_add_(0, cells.frame[chunk], d_sum)
            d_predicted.index_add_(0, cells.context[chunk], d_sum)

    def _split(self, cells: Tensor) -> Iterator[tuple[Tensor, int]]:
        """Split cell indices into chunks, each with a count past which it is padded with cell 0."""
        padded = F.pad(cells, (0, -len(cells) % self.grain))
        for start in range(0, len(cells), self.size):
            yield padded[start : start + self.size], len(cells) - start

    def _tokens(self, chunk: Tensor) -> Tensor:
        """The blank and the next label, (n, 2)."""
        return F.pad(self.work.cells.label[chunk, None], (1, 0), value=self.work.blank_id)

    def _hidden(self, chunk: Tensor) -> Tensor:
        """The activations (n, J)."""
        cells = self.work.cells
        hidden = self.encoded.index_select(0, cells.frame[chunk])
        hidden += self.predicted.index_select(0, cells.context[chunk])
        return hidden.relu_() if self.work.joiner.activation == "relu" else hidden.tanh_()

    def _logits(self, hidden: Tensor) -> Tensor:
        """The logits (n, V) of activations (n, J)."""
        return product(hidden, self.weight, self.bias)

    def _activation_backward(self, gradient: Tensor, hidden: Tensor) -> Tensor:
        if self.work.joiner.activation == "relu":
            return torch.ops.aten.threshold_backward(gradient, hidden, 0)
        return torch.ops.aten.tanh_backward(gradient, hidden)

    def _take_durations(self, logits: Tensor) -> Tensor:
        """Return the log-softmax (n, durations) of the last logits, and set those to -inf in place.

        A softmax over whole rows is then that of the tokens, and no logits need copying.
        """
        durations = logits[:, -self.work.durations :].log_softmax(1, dtype=self.precise)
        logits[:, -self.work.durations :] = -torch.inf
        return durations


def _chunks_for(operands: Sequence[Tensor], work: Work) -> Chunks:
    """Triton's, if they serve. They add gradients up in any order."""
    is_plain = not work.durations and work.dtype != torch.float64
    if is_plain and runs_triton(operands[0].device):
        from stapes.losses import joiner_triton

        if not torch.are_deterministic_algorithms_enabled():
            return joiner_triton.TritonChunks(operands, work)
    return Chunks(operands, work)


class _Context(Protocol):
    """What autograd carries from the forward pass of `_CellLogProbs` to its backward pass."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]
    work: Work

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _CellLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, encoded: Tensor, predicted: Tensor, weight: Tensor, bias: Tensor, work: Work
    ) -> Tensor:
        chunks, count = _chunks_for((encoded, predicted, weight, bias), work), len(work.cells.label)
        log_probs = encoded.new_empty(count, 2 + work.durations, dtype=chunks.precise)
        fits = count <= chunks.max_kept_cells and any(ctx.needs_input_grad)
        kept = chunks.weight.new_empty(count, len(chunks.weight)) if fits else None
        chunks.forward(log_probs, kept)
        ctx.save_for_backward(encoded, predicted, weight, bias, kept)
        ctx.work = work
        return log_probs

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands, kept = ctx.saved_tensors[:4], ctx.saved_tensors[4]
        chunks = _chunks_for(operands, ctx.work)
        if gradient.is_cuda and kept is not None:  # so few cost less than a wait for the device
            visited = torch.arange(len(gradient), device=gradient.device)
        else:
            # A cell's gradient is proportional to its occupancy, which is 1 at most. The test is
            # negated so that a NaN or an overflow is kept, and reaches the trainer.
            size = gradient.abs().sum(1)
            share = size / size.max().clamp_min(torch.finfo(size.dtype).tiny)
            visited = (~(share <= ctx.work.joiner.skip_below)).nonzero()[:, 0]
        totals = [operand.new_zeros(operand.shape, dtype=chunks.precise) for operand in operands]
        with torch.autocast(gradient.device.type, enabled=False):
            chunks.backward(visited, gradient, kept, totals)
        return (*totals, None)
