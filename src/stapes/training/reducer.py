"""Backward passes whose gradients are averaged over the processes, even when memory runs out."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from stapes.training.world import World


class _Objectives(nn.Module):
    """Shows DistributedDataParallel one optimizer's parameters, and runs any objective."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)
        # DDP would otherwise warn, in every run, that its search for unused ones found none.
        self.unused = nn.Parameter(parameters[0].new_zeros(1))

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Reducer:
    def __init__(self, parameters: Sequence[nn.Parameter], world: World, compression: str) -> None:
        self.parameters = list(parameters)
        self.parallel: DistributedDataParallel | None = None
        if world.size > 1:
            warnings.filterwarnings("ignore", "Grad strides do not match")  # on axes of length 1
            # Looking for unused parameters lets objectives differ from step to step. It also stops
            # DDP from reordering its buckets, which would change the rounding after a resume.
            self.parallel = DistributedDataParallel(
                _Objectives(parameters), find_unused_parameters=True
            )
            if compression != "none":
                self.parallel.register_comm_hook(compression, _compress)

    def backward(self, compute: Callable[[], Tensor], last: bool) -> bool:
        """Add the gradient of `compute()`. The `last` of a step also exchanges the gradients.

        False if memory ran out. The gradients are then void, and the exchange has taken place all
        the same, so that no other process is left waiting in it.
        """
        parallel, loss, before = self.parallel, None, None
        try:
            with parallel.no_sync() if parallel and not last else nullcontext():
                loss = parallel(compute) if parallel else compute()
                before = self._marks() if parallel and last else None
                loss.backward(inputs=self.parameters)
            return True
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if parallel and loss is not None and before is not None:
            # It ran out halfway through the exchange, which awaits each remaining gradient.
            leaves, marks = _leaves(loss), zip(self.parameters, before, self._marks(), strict=True)
            loss = None  # frees the activations
            _nothing_of(p for p, old, new in marks if old == new and p in leaves).backward()
        elif parallel:
            loss = None
            parallel(lambda: _nothing_of(self.parameters)).backward()
        return False

    def _marks(self) -> list[int]:
        """Changes for each parameter whose gradient is added to."""
        return [-1 if p.grad is None else p.grad._version for p in self.parameters]


def _compress(kind: str, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    # Not registered directly: DDP refuses the bfloat16 hook without NCCL, though gloo takes it.
    hook = default_hooks.fp16_compress_hook if kind == "fp16" else default_hooks.bf16_compress_hook
    return hook(None, bucket)  # type: ignore[arg-type]


def is_out_of_memory(error: Exception) -> bool:
    signs = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in signs
    )


def _nothing_of(parameters: Iterable[nn.Parameter]) -> Tensor:
    return 0 * torch.stack([parameter.sum() for parameter in parameters]).sum()


def _leaves(loss: Tensor) -> set[Tensor]:
    seen: set[Any] = {None}
    nodes = [loss.grad_fn]
    while nodes:
        if (node := nodes.pop()) not in seen and node is not None:
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}
