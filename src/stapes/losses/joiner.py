"""The joiner, evaluated on a list of lattice cells within a memory budget.

Of a cell's V logits the loss needs two log-probabilities: the blank's and the next label's.
Cells pass through in chunks that fit a memory budget, and the backward pass visits only the cells
that alignments do. It computes their logits again, unless all the logits fitted the budget.

Shapes: N cells, J joiner width, V vocabulary size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.matmul import product

BLANK = 0
GRAIN = 256  # chunks are a multiple of this, since oneDNN generates code for each new shape
MASKS = 1024  # each cell takes one of this many dropout masks, so that none is stored per cell
CPU_CHUNK_BYTES = 16 << 20  # larger chunks fall out of a CPU's cache, and run slower


@dataclass(frozen=True)
class Joiner:
    """logits = activation(encoded + predicted) @ weight.T + bias, and how to evaluate that."""

    weight: Tensor  # (V, J)
    bias: Tensor  # (V,)
    activation: Literal["relu", "tanh"] = "relu"
    memory_mb: float = 256  # bounds the working memory
    skip_below: float = 1e-8  # cells with less of the largest gradient than this get none
    dropout: float = 0.0  # after the activation


class Cells(NamedTuple):
    frame: Tensor  # (N,) row of the flattened encoder output
    context: Tensor  # (N,) row of the flattened predictor output
    label: Tensor  # (N,) the label that comes next


def cell_log_probs(joiner: Joiner, encoded: Tensor, predicted: Tensor, cells: Cells) -> Tensor:
    """(N, 2) log-probabilities of the blank and the next label, in float32 or better."""
    device = encoded.device.type
    dtype = joiner.weight.dtype
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    with torch.autocast(device, enabled=False):
        return _CellLogProbs.apply(
            encoded, predicted, joiner.weight, joiner.bias, joiner, cells, dtype
        )


class _Chunks:
    """One evaluation's operands, in the precision of its matrix products."""

    def __init__(self, operands: tuple[Tensor, ...], joiner: Joiner, dtype: torch.dtype) -> None:
        self.encoded, self.predicted, self.weight, self.bias = (x.to(dtype) for x in operands)
        self.activation = joiner.activation
        self.precise = torch.promote_types(dtype, torch.float32)
        budget = joiner.memory_mb * 2**20 / 2  # half for one chunk, and half for logits to keep
        self.keepable = int(budget / (len(self.weight) * dtype.itemsize))  # cells
        if self.weight.is_cpu:
            budget = min(budget, CPU_CHUNK_BYTES)
        # At its peak a cell holds about three rows each of hidden values and of logits.
        most = max(1, int(budget / (3 * sum(self.weight.shape) * self.precise.itemsize)))
        self.grain = min(most, GRAIN)
        self.size = most - most % self.grain

    def split(self, cells: Tensor) -> Iterator[tuple[Tensor, int]]:
        """Chunks of cell numbers, each with how many are real; the rest repeat cell 0."""
        padded = F.pad(cells, (0, -len(cells) % self.grain))
        for start in range(0, len(cells), self.size):
            yield padded[start : start + self.size], len(cells) - start

    def hidden(self, frame: Tensor, context: Tensor) -> Tensor:
        """(n, J)"""
        hidden = self.encoded.index_select(0, frame).add_(self.predicted.index_select(0, context))
        return hidden.relu_() if self.activation == "relu" else hidden.tanh_()

    def logits(self, hidden: Tensor) -> Tensor:
        """(n, V)"""
        return product(hidden, self.weight, self.bias)

    def through_activation(self, gradient: Tensor, hidden: Tensor) -> Tensor:
        if self.activation == "relu":
            return torch.ops.aten.threshold_backward(gradient, hidden, 0)
        return torch.ops.aten.tanh_backward(gradient, hidden)


class _Dropout:
    def __init__(self, joiner: Joiner, cells: int, dtype: torch.dtype) -> None:
        self.masks, device = None, joiner.weight.device
        if joiner.dropout:
            ones = torch.ones(MASKS, joiner.weight.size(1), dtype=dtype, device=device)
            self.masks = F.dropout(ones, joiner.dropout)
            self.choices = torch.randint(MASKS, (cells,), device=device)

    def __call__(self, rows: Tensor, cells: Tensor) -> Tensor:
        """(n, J), for the cells of these numbers."""
        if self.masks is None:
            return rows
        return self.masks.index_select(0, self.choices[cells]).mul_(rows)


class _CellLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        encoded: Tensor,
        predicted: Tensor,
        weight: Tensor,
        bias: Tensor,
        joiner: Joiner,
        cells: Cells,
        dtype: torch.dtype,
    ) -> Tensor:
        chunks = _Chunks((encoded, predicted, weight, bias), joiner, dtype)
        tokens = torch.stack([torch.full_like(cells.label, BLANK), cells.label], dim=1)
        log_probs = encoded.new_empty(tokens.shape, dtype=chunks.precise)
        fits = len(tokens) <= chunks.keepable and any(ctx.needs_input_grad)
        kept = chunks.weight.new_empty(len(tokens), len(weight)) if fits else None
        ctx.dropout = _Dropout(joiner, len(tokens), dtype)
        for part, real in chunks.split(torch.arange(len(tokens), device=tokens.device)):
            hidden = chunks.hidden(cells.frame[part], cells.context[part])
            logits = chunks.logits(ctx.dropout(hidden, part))
            picked = logits.log_softmax(1, dtype=chunks.precise).gather(1, tokens[part])
            log_probs[part[:real]] = picked[:real]
            if kept is not None:
                kept.index_copy_(0, part[:real], logits[:real])
        ctx.save_for_backward(
            encoded, predicted, weight, bias, cells.frame, cells.context, tokens, kept
        )
        ctx.joiner, ctx.dtype = joiner, dtype
        return log_probs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *operands, frames, contexts, tokens, kept = ctx.saved_tensors
        chunks = _Chunks(tuple(operands), ctx.joiner, ctx.dtype)
        totals = [torch.zeros_like(operand, dtype=chunks.precise) for operand in operands]
        d_encoded, d_predicted, d_weight, d_bias = totals

        # A cell's gradient is proportional to its occupancy, which is 1 at most. The test is
        # negated so that a NaN or an overflow is kept, and reaches the trainer.
        size = gradient.abs().sum(1)
        share = size / size.max().clamp_min(torch.finfo(size.dtype).tiny)
        visited = (~(share <= ctx.joiner.skip_below)).nonzero()[:, 0]

        with torch.autocast(gradient.device.type, enabled=False):
            for part, real in chunks.split(visited):
                frame, context, incoming = frames[part], contexts[part], gradient[part]
                incoming[real:] = 0
                hidden = chunks.hidden(frame, context)
                dropped = ctx.dropout(hidden, part)
                logits = chunks.logits(dropped) if kept is None else kept.index_select(0, part)
                d_logits = logits.softmax(1, dtype=chunks.precise)
                d_logits.mul_(-incoming.sum(1, keepdim=True)).scatter_add_(
                    1, tokens[part], incoming
                )
                d_bias += d_logits.sum(0)
                d_logits = d_logits.to(hidden.dtype)
                d_weight += product(d_logits.T, dropped.T)
                d_hidden = ctx.dropout(product(d_logits, chunks.weight.T), part)
                d_sum = chunks.through_activation(d_hidden, hidden).to(chunks.precise)
                d_encoded.index_add_(0, frame, d_sum)
                d_predicted.index_add_(0, context, d_sum)
        return (*totals, None, None, None)
