"""The joiner's steps around its matrix products, as Triton kernels for GPUs.

In plain torch each step takes several passes over a chunk, which cost more than the products do.

Shapes: N cells, n of them in a chunk, J joiner width, V vocabulary size, W that with padding.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from stapes.losses.joiner import Chunks, Work

ALIGNMENT = 16  # cuBLAS has its fast kernels only for rows of such a multiple
ROWS, COLUMNS = 16, 128  # of the tile that a program takes at a time


class TritonChunks(Chunks):
    """`Chunks` for a joiner without durations. The padding's logits are -inf."""

    def __init__(self, operands: Sequence[Tensor], work: Work) -> None:
        encoded, predicted, weight, bias = operands
        if padding := -len(weight) % ALIGNMENT:
            weight = F.pad(weight, (0, 0, 0, padding))
            bias = F.pad(bias, (0, padding), value=-torch.inf)
        super().__init__((encoded.contiguous(), predicted.contiguous(), weight, bias), work)
        masks = work.dropout.masks
        self.joined = {
            "encoded": self.encoded,
            "predicted": self.predicted,
            "frames": work.cells.frame.contiguous(),
            "contexts": work.cells.context.contiguous(),
            "masks": masks,
            "choices": None if masks is None else work.dropout.choices,
            "WIDTH": weight.size(1),
            "TANH": work.joiner.activation == "tanh",
        }
        self.tokens = {
            "labels": work.cells.label.contiguous(),
            "blank": work.blank_id,
            "WIDTH": len(weight),
        }

    def bytes_for_a_cell(self) -> int:
        return 2 * sum(self.weight.shape) * self.weight.itemsize

    def forward(self, log_probs: Tensor, kept: Tensor | None) -> None:
        every_cell = torch.arange(len(log_probs), device=log_probs.device)
        for start in range(0, len(every_cell), self.size):
            rows = slice(start, start + self.size)
            chunk, out = every_cell[rows], None if kept is None else kept[rows]
            logits = torch.addmm(self.bias, self._dropped(chunk), self.weight.T, out=out)
            _launch(pick_kernel, chunk, logits, log_probs, **self.tokens)

    def backward(
        self, visited: Tensor, gradient: Tensor, kept: Tensor | None, totals: Sequence[Tensor]
    ) -> None:
        """With `kept`, every cell must be among the `visited`."""
        d_encoded, d_predicted, d_weight, d_bias = totals
        gradient, visited = gradient.contiguous(), visited.contiguous()
        for start in range(0, len(visited), self.size):
            rows = slice(start, start + self.size)
            dropped = self._dropped(chunk := visited[rows])
            logits = self._logits(dropped) if kept is None else kept[rows]
            d_logits = logits if kept is None else torch.empty_like(logits)
            _launch(softmax_backward_kernel, chunk, logits, gradient, d_logits, **self.tokens)
            d_bias += d_logits.sum(0, dtype=self.precise)[: len(d_bias)]
            d_weight += (d_logits.T @ dropped)[: len(d_weight)]
            d_dropped = d_logits @ self.weight
            _launch(join_backward_kernel, chunk, d_dropped, d_encoded, d_predicted, **self.joined)

    def _dropped(self, chunk: Tensor) -> Tensor:
        """The activations (n, J), after any dropout."""
        dropped = self.weight.new_empty(len(chunk), self.weight.size(1))
        _launch(join_kernel, chunk, dropped, **self.joined)
        return dropped


def _launch(kernel: triton.JITFunction, chunk: Tensor, *tensors: Tensor, **more: object) -> None:
    with torch.cuda.device_of(chunk):
        programs = triton.cdiv(len(chunk), ROWS)
        kernel[(programs,)](chunk, len(chunk), *tensors, **more, ROWS=ROWS, COLUMNS=COLUMNS)


@triton.jit
def _own_cells(chunk, count, ROWS: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's rows of the chunk, which of them exist, and their cells. Each is (ROWS, 1)."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, row < count, tl.load(chunk + row, row < count, 0)


@triton.jit
def _activation(from_encoder, from_predictor, inside, TANH: tl.constexpr):  # type: ignore[no-untyped-def]
    total = tl.load(from_encoder, inside, 0.0).to(tl.float32) + tl.load(from_predictor, inside, 0.0)
    return 2 * tl.sigmoid(2 * total) - 1 if TANH else tl.where(total < 0, 0.0, total)


@triton.jit
def _log_sum_exp(rows, exists, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Of the logits that start at `rows`, (ROWS, 1)."""
    largest, total = tl.full((ROWS, 1), -1e30, tl.float32), tl.zeros((ROWS, 1), tl.float32)
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        logits = tl.load(rows + column, exists & (column < WIDTH), -float("inf")).to(tl.float32)
        larger = tl.maximum(largest, tl.max(logits, 1, keep_dims=True))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(logits - larger), 1, True)
        largest = larger
    return largest + tl.log(total)


@triton.jit(do_not_specialize=["count"])
def join_kernel(  # type: ignore[no-untyped-def]
    chunk,  # (n,)
    count,
    dropped,  # (n, J), the output
    encoded,
    predicted,
    frames,  # (N,), like contexts and choices
    contexts,
    masks,  # None without dropout, like choices
    choices,
    WIDTH: tl.constexpr,
    TANH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, exists, cell = _own_cells(chunk, count, ROWS)
    frame, context = tl.load(frames + cell) * WIDTH, tl.load(contexts + cell) * WIDTH
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = exists & (column < WIDTH)
        hidden = _activation(encoded + frame + column, predicted + context + column, inside, TANH)
        if masks is not None:
            hidden *= tl.load(masks + tl.load(choices + cell) * WIDTH + column, inside, 0.0)
        tl.store(dropped + row * WIDTH + column, hidden, inside)


@triton.jit(do_not_specialize=["count"])
def join_backward_kernel(  # type: ignore[no-untyped-def]
    chunk,
    count,
    d_dropped,  # (n, J)
    d_encoded,  # it is added to, like d_predicted
    d_predicted,
    encoded,
    predicted,
    frames,
    contexts,
    masks,
    choices,
    WIDTH: tl.constexpr,
    TANH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, exists, cell = _own_cells(chunk, count, ROWS)
    frame, context = tl.load(frames + cell) * WIDTH, tl.load(contexts + cell) * WIDTH
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = exists & (column < WIDTH)
        hidden = _activation(encoded + frame + column, predicted + context + column, inside, TANH)
        gradient = tl.load(d_dropped + row * WIDTH + column, inside, 0.0).to(tl.float32)
        if masks is not None:
            gradient *= tl.load(masks + tl.load(choices + cell) * WIDTH + column, inside, 0.0)
        gradient *= 1 - hidden * hidden if TANH else tl.where(hidden > 0, 1.0, 0.0)
        tl.atomic_add(d_encoded + frame + column, gradient, inside, sem="relaxed")
        tl.atomic_add(d_predicted + context + column, gradient, inside, sem="relaxed")


@triton.jit(do_not_specialize=["count", "blank"])
def pick_kernel(  # type: ignore[no-untyped-def]
    chunk,
    count,
    logits,  # (n, W)
    log_probs,  # (N, 2), the output
    labels,  # (N,)
    blank,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, exists, cell = _own_cells(chunk, count, ROWS)
    own = logits + row * WIDTH
    normaliser = _log_sum_exp(own, exists, WIDTH, ROWS, COLUMNS)
    of_blank, of_label = tl.load(own + blank, exists), tl.load(own + tl.load(labels + cell), exists)
    tl.store(log_probs + 2 * cell, of_blank - normaliser, exists)
    tl.store(log_probs + 2 * cell + 1, of_label - normaliser, exists)


@triton.jit(do_not_specialize=["count", "blank"])
def softmax_backward_kernel(  # type: ignore[no-untyped-def]
    chunk,
    count,
    logits,  # (n, W)
    gradient,  # (N, 2)
    d_logits,  # (n, W), the output, which may be `logits` itself
    labels,
    blank,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, exists, cell = _own_cells(chunk, count, ROWS)
    normaliser = _log_sum_exp(logits + row * WIDTH, exists, WIDTH, ROWS, COLUMNS)
    label = tl.load(labels + cell)
    d_blank, d_label = tl.load(gradient + 2 * cell), tl.load(gradient + 2 * cell + 1)
    tl.debug_barrier()  # every thread has read the logits, before any overwrites them
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = exists & (column < WIDTH)
        shares = tl.exp(tl.load(logits + row * WIDTH + column, inside, 0.0) - normaliser)
        direct = tl.where(column == blank, d_blank, 0.0) + tl.where(column == label, d_label, 0.0)
        tl.store(d_logits + row * WIDTH + column, direct - shares * (d_blank + d_label), inside)
