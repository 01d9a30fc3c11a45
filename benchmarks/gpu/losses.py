"""The losses on a GPU, forward and backward, beside torchaudio's and torch's CUDA losses."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.losses import Case
from benchmarks.trained import JOINER, VOCABULARY, loss_shape
from stapes.losses.ctc import ctc_loss

BATCHES, ROUNDS = (32, 96), 9


class LossTiming(NamedTuple):
    loss: str
    utterances: int
    milliseconds: float
    megabytes: float
    peer_milliseconds: float | None  # None if it ran out of memory
    peer_megabytes: float | None


def cost_of(work: Callable[[], object]) -> tuple[float, float]:
    """The median milliseconds from an idle device to an idle device, and the extra megabytes."""
    work()
    before, seconds = torch.cuda.memory_allocated(), []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 1e3 * statistics.median(seconds), (torch.cuda.max_memory_allocated() - before) / 1e6


class CudaCase(Case):
    def __init__(self, batch: int) -> None:
        torch.manual_seed(0)
        frames, counts = loss_shape(batch)
        with torch.device("cuda"):
            sizes = int(frames.max()), int(counts.max()) + 1
            sides = (torch.randn(batch, size, JOINER) for size in sizes)
            targets = torch.randint(1, VOCABULARY, (batch, sizes[1] - 1))
            super().__init__(*sides, nn.Linear(JOINER, VOCABULARY), targets, frames, counts)
            self.logits = torch.randn(batch, sizes[0], VOCABULARY, requires_grad=True)

    def ctc(self) -> None:
        loss = ctc_loss(self.logits.log_softmax(2), self.frames, self.targets, self.counts, 0)
        torch.autograd.grad(loss, self.logits)

    def torchs_ctc(self) -> None:
        by_frame = self.logits.log_softmax(2).transpose(0, 1)
        loss = F.ctc_loss(by_frame, self.targets, self.frames, self.counts, 0, "sum", True)
        torch.autograd.grad(loss, self.logits)


def timings() -> Iterator[LossTiming]:
    """Time each loss in float32, without TF32."""
    for batch in BATCHES:
        case = CudaCase(batch)
        yield LossTiming("CTC", batch, *cost_of(case.ctc), *cost_of(case.torchs_ctc))
        try:
            for ours, theirs in zip(case.exact(), case.peer(), strict=True):
                assert (ours - theirs).norm() < 1e-2 * theirs.norm()
            peer = cost_of(case.peer)
        except torch.OutOfMemoryError:
            peer = None, None
        yield LossTiming("Exact RNN-T", batch, *cost_of(case.exact), *peer)
        yield LossTiming("Pruned RNN-T", batch, *cost_of(case.pruned), *peer)
