"""Backward passes under DDP that finish their all-reduce even when a rank runs out of memory."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from stapes.training.distributed.world import World


class _ObjectiveWrapper(nn.Module):
    """The module that DDP wraps: it has one optimizer's parameters, and runs any objective."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        return compute_loss()


class GradientReducer:
    """Runs backward passes, and averages one optimizer's gradients over the ranks.

    Args:
        parameters: The parameters that get gradients, at any step of the run.
        world: The ranks. With only one, DDP is not used.
        compression: The dtype of the all-reduce: `fp16`, `bf16`, or `none` for no compression.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], world: World, compression: str) -> None:
        self.parameters = list(parameters)
        self.ddp: DistributedDataParallel | None = None
        if world.size > 1:
            warnings.filterwarnings("ignore", "Grad strides do not match")  # on axes of length 1
            # find_unused_parameters lets the objective differ from step to step. It also stops
            # DDP from reordering its buckets, which would change the rounding after a resume.
            self.ddp = DistributedDataParallel(
                _ObjectiveWrapper(parameters), find_unused_parameters=True
            )
            if compression != "none":
                self.ddp.register_comm_hook(compression, _compress)

    def backward(self, compute_loss: Callable[[], Tensor], sync: bool) -> bool:
        """Run forward and backward, and add the result to the parameters' gradients.

        Args:
            compute_loss: The forward pass, which returns a scalar loss.
            sync: Whether to all-reduce the gradients. Set it for the last batch of a step.

        Returns:
            False if memory ran out. The gradients are then invalid, but this rank has still taken
            part in the all-reduce, so that no other rank is left waiting.
        """
        ddp, loss, old_versions = self.ddp, None, None
        try:
            with ddp.no_sync() if ddp and not sync else nullcontext():
                loss = ddp(compute_loss) if ddp else compute_loss()
                old_versions = self._gradient_versions() if ddp and sync else None
                loss.backward(inputs=[p for p in self.parameters if p.requires_grad])
            return True
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if ddp and loss is not None and old_versions is not None:
            # Memory ran out during the all-reduce, which now waits for the remaining gradients.
            leaves = _leaves(loss)
            versions = zip(self.parameters, old_versions, self._gradient_versions(), strict=True)
            loss = None  # frees the activations
            _zero_loss(p for p, old, new in versions if old == new and p in leaves).backward()
        elif ddp:
            loss = None
            ddp(lambda: _zero_loss(self.parameters)).backward()
        return False

    def norm(self, parameters: Iterable[nn.Parameter]) -> Tensor:
        """The L2 norm of these parameters' gradients together."""
        return nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])

    def _gradient_versions(self) -> list[int]:
        """For each parameter, a number that changes whenever its gradient is accumulated into."""
        return [-1 if p.grad is None else p.grad._version for p in self.parameters]


def _compress(kind: str, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    # Not registered directly: DDP refuses the bfloat16 hook without NCCL, though gloo takes it.
    hook = default_hooks.fp16_compress_hook if kind == "fp16" else default_hooks.bf16_compress_hook
    return hook(None, bucket)  # type: ignore[arg-type]


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error is a failed allocation, on the CPU or on a GPU."""
    phrases = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in str(error) for phrase in phrases
    )


def _zero_loss(parameters: Iterable[nn.Parameter]) -> Tensor:
    """A loss that gives each of these parameters a gradient of zero."""
    return 0 * torch.stack([parameter.sum() for parameter in parameters]).sum()


def _leaves(loss: Tensor) -> set[Tensor]:
    """The leaf tensors of the loss's autograd graph."""
    seen: set[Node] = set()
    nodes = [loss.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}
