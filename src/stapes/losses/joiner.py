"""The transducer's joiner (joint network), fused with the log-softmax, within a memory budget.

The loss needs only two of a lattice cell's V log-probabilities: the blank's and the next label's.
So the cells go through the joiner in chunks that fit the budget. The backward pass skips the cells
that almost no alignment visits. It recomputes the others' logits, unless all the logits fitted the
budget and were kept. A TDT's joiner has further outputs, the durations, with their own softmax.

Shapes: N cells, J joiner width, V vocabulary size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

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
    with torch.autocast(device, enabled=False):
        return _CellLogProbs.apply(
            encoded,
            predicted,
            joiner.weight,
            joiner.bias,
            joiner,
            cells,
            blank_id,
            durations,
            dtype,
        )


class _Chunks:
    """Runs the joiner on chunks of cells, with its operands cast to the precision `dtype`."""

    def __init__(self, operands: tuple[Tensor, ...], joiner: Joiner, dtype: torch.dtype) -> None:
        self.encoded, self.predicted, self.weight, self.bias = (x.to(dtype) for x in operands)
        self.activation = joiner.activation
        self.precise = torch.promote_types(dtype, torch.float32)
        budget = joiner.memory_mb * 2**20 / 2  # half for one chunk, and half for logits to keep
        self.max_kept_cells = int(budget / (len(self.weight) * dtype.itemsize))
        if self.weight.is_cpu:
            # Each chunk reads the whole weight, so one that outgrows the cache needs larger chunks.
            budget = min(budget, max(CPU_CHUNK_BYTES, 3 * self.weight.nbytes))
        # At its peak a cell holds about three rows each of hidden values and of logits.
        max_cells = max(1, int(budget / (3 * sum(self.weight.shape) * self.precise.itemsize)))
        self.grain = min(max_cells, GRAIN)
        self.size = max_cells - max_cells % self.grain

    def split(self, cells: Tensor) -> Iterator[tuple[Tensor, int]]:
        """Split cell indices into chunks, each with a count past which it is padded with cell 0."""
        padded = F.pad(cells, (0, -len(cells) % self.grain))
        for start in range(0, len(cells), self.size):
            yield padded[start : start + self.size], len(cells) - start

    def hidden(self, frame: Tensor, context: Tensor) -> Tensor:
        """The activations (n, J) of n cells."""
        hidden = self.encoded.index_select(0, frame).add_(self.predicted.index_select(0, context))
        return hidden.relu_() if self.activation == "relu" else hidden.tanh_()

    def logits(self, hidden: Tensor) -> Tensor:
        """The logits (n, V) of activations (n, J)."""
        return product(hidden, self.weight, self.bias)

    def activation_backward(self, gradient: Tensor, hidden: Tensor) -> Tensor:
        if self.activation == "relu":
            return torch.ops.aten.threshold_backward(gradient, hidden, 0)
        return torch.ops.aten.tanh_backward(gradient, hidden)


class _Dropout:
    """Dropout that gives a cell the same mask in the forward and the backward pass."""

    def __init__(self, joiner: Joiner, cells: int, dtype: torch.dtype) -> None:
        self.masks, device = None, joiner.weight.device
        if joiner.dropout:
            ones = torch.ones(MASKS, joiner.weight.size(1), dtype=dtype, device=device)
            self.masks = F.dropout(ones, joiner.dropout)
            self.choices = torch.randint(MASKS, (cells,), device=device)

    def __call__(self, rows: Tensor, cells: Tensor) -> Tensor:
        """Apply the masks of the cells with these indices (n,) to their rows (n, J)."""
        if self.masks is None:
            return rows
        return self.masks.index_select(0, self.choices[cells]).mul_(rows)


def _take_durations(logits: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """Return the log-softmax (n, count) of the last logits, and set those to -inf in place.

    A softmax over whole rows is then that of the tokens, and no logits need copying.
    """
    durations = logits[:, -count:].log_softmax(1, dtype=dtype)
    logits[:, -count:] = -torch.inf
    return durations


class _Context(Protocol):
    """What autograd carries from the forward pass of `_CellLogProbs` to its backward pass."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None]
    joiner: Joiner
    dropout: _Dropout
    dtype: torch.dtype

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _CellLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        encoded: Tensor,
        predicted: Tensor,
        weight: Tensor,
        bias: Tensor,
        joiner: Joiner,
        cells: Cells,
        blank_id: int,
        durations: int,
        dtype: torch.dtype,
    ) -> Tensor:
        chunks = _Chunks((encoded, predicted, weight, bias), joiner, dtype)
        tokens = torch.stack([torch.full_like(cells.label, blank_id), cells.label], dim=1)
        log_probs = encoded.new_empty(len(tokens), 2 + durations, dtype=chunks.precise)
        fits = len(tokens) <= chunks.max_kept_cells and any(ctx.needs_input_grad)
        kept = chunks.weight.new_empty(len(tokens), len(weight)) if fits else None
        ctx.dropout = _Dropout(joiner, len(tokens), dtype)
        for chunk, count in chunks.split(torch.arange(len(tokens), device=tokens.device)):
            hidden = chunks.hidden(cells.frame[chunk], cells.context[chunk])
            logits = chunks.logits(ctx.dropout(hidden, chunk))
            if kept is not None:
                kept.index_copy_(0, chunk[:count], logits[:count])
            if durations:
                of_durations = _take_durations(logits, durations, chunks.precise)
                log_probs[chunk[:count], 2:] = of_durations[:count]
            pairs = logits.log_softmax(1, dtype=chunks.precise).gather(1, tokens[chunk])
            log_probs[chunk[:count], :2] = pairs[:count]
        ctx.save_for_backward(
            encoded, predicted, weight, bias, cells.frame, cells.context, tokens, kept
        )
        ctx.joiner, ctx.dtype = joiner, dtype
        return log_probs

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands, (frames, contexts, tokens, kept) = ctx.saved_tensors[:4], ctx.saved_tensors[4:]
        chunks = _Chunks(operands, ctx.joiner, ctx.dtype)
        totals = [torch.zeros_like(operand, dtype=chunks.precise) for operand in operands]
        d_encoded, d_predicted, d_weight, d_bias = totals
        durations = gradient.size(1) - 2

        # A cell's gradient is proportional to its occupancy, which is 1 at most. The test is
        # negated so that a NaN or an overflow is kept, and reaches the trainer.
        size = gradient.abs().sum(1)
        share = size / size.max().clamp_min(torch.finfo(size.dtype).tiny)
        visited = (~(share <= ctx.joiner.skip_below)).nonzero()[:, 0]

        with torch.autocast(gradient.device.type, enabled=False):
            for chunk, count in chunks.split(visited):
                frame, context, incoming = frames[chunk], contexts[chunk], gradient[chunk]
                incoming[count:] = 0
                hidden = chunks.hidden(frame, context)
                dropped = ctx.dropout(hidden, chunk)
                logits = chunks.logits(dropped) if kept is None else kept.index_select(0, chunk)
                pairs, d_durations = incoming[:, :2], incoming[:, 2:]
                if durations:
                    shares = _take_durations(logits, durations, chunks.precise).exp_()
                    d_durations = d_durations - shares * d_durations.sum(1, keepdim=True)
                d_logits = logits.softmax(1, dtype=chunks.precise)
                d_logits.mul_(-pairs.sum(1, keepdim=True)).scatter_add_(1, tokens[chunk], pairs)
                d_logits[:, d_logits.size(1) - durations :] = d_durations
                d_bias += d_logits.sum(0)
                d_logits = d_logits.to(hidden.dtype)
                d_weight += product(d_logits.T, dropped.T)
                d_hidden = ctx.dropout(product(d_logits, chunks.weight.T), chunk)
                d_sum = chunks.activation_backward(d_hidden, hidden).to(chunks.precise)
                d_encoded.index_add_(0, frame, d_sum)
                d_predicted.index_add_(0, context, d_sum)
        return (*totals, None, None, None, None, None)
