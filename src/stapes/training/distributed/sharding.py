"""Fully sharded data parallelism, by torch's FSDP2: each rank keeps a slice of every weight."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from stapes.errors import StapesError
from stapes.task import Task
from stapes.training.distributed.reducer import is_out_of_memory
from stapes.training.distributed.sharded_tensors import is_sharded, local_part
from stapes.training.distributed.world import LoneError, World

REDUCE_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class _Root(nn.Module):
    """What FSDP takes for the model, since an objective may use any part of the real one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        return compute_loss()


class ShardedModel:
    """Shards a task's model in place, and then does a `GradientReducer`'s work for it.

    The model gets new parameters, so create this before anything that refers to them.

    Args:
        task: Its `sharded_layers` are gathered one at a time, and the rest for a whole step.
        world: The ranks, which must all call each method together.
        compression: The dtype in which gradients are summed: `fp16`, `bf16` or `none`.

    Raises:
        StapesError: If the task has several optimizers.
    """

    def __init__(self, task: Task, world: World, compression: str) -> None:
        if len(task.optimized()) > 1:
            raise StapesError("this model has several optimizers. Set train.sharding=optimizer.")
        self.world, self.root = world, _Root(task.model)
        for parameter in task.model.parameters():  # as DDP does
            distributed.broadcast(parameter.detach(), 0)
        # FSDP cannot shard a scalar, and cuDNN wants an RNN's weights in one block of memory.
        rnns = (part for part in task.model.modules() if isinstance(part, nn.RNNBase))
        in_rnns = {weight for rnn in rnns for weight in rnn.parameters()}
        self.replicated = [w for w in task.model.parameters() if w in in_rnns or not w.dim()]

        mesh = init_device_mesh(world.device.type, (world.size,))
        policy = MixedPrecisionPolicy(reduce_dtype=REDUCE_DTYPES.get(compression))

        def shard(module: nn.Module, reshard_after_forward: bool) -> FSDPModule:
            fully_shard(
                module,
                mesh=mesh,
                reshard_after_forward=reshard_after_forward,
                mp_policy=policy,
                ignored_params=set(self.replicated),
            )
            return cast(FSDPModule, module)

        self.layers = [shard(layer, True) for layer in task.sharded_layers()]
        self.units = [*self.layers, shard(self.root, False)]
        self._empty_pass()  # FSDP takes the first module that is called for the root

    def backward(self, compute_loss: Callable[[], Tensor], sync: bool) -> bool:
        """Run forward and backward, and add the result to the parameters' gradients.

        Raises:
            LoneError: If memory runs out. The other ranks are then amid an exchange of weights,
                so the batch cannot be tried again.
        """
        try:
            self.root(compute_loss).backward()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise LoneError(
                "memory ran out, and with train.sharding=full a batch cannot be tried again. Set "
                "train.micro_batches to 2 or more, and run the same command."
            ) from None
        for weight in self.replicated if sync else ():
            if weight.grad is not None:
                distributed.all_reduce(weight.grad.div_(self.world.size))
        return True

    def norm(self, parameters: Iterable[nn.Parameter]) -> Tensor:
        """The L2 norm of these parameters' whole gradients together."""
        counted = (p for p in parameters if is_sharded(p) or self.world.is_rank0)
        gradients = [local_part(p.grad) for p in counted if p.grad is not None]
        squared = nn.utils.get_total_norm(gradients).to(self.world.device).square()
        distributed.all_reduce(squared)
        return squared.sqrt()

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Give every rank the whole model inside the block, so that each can run it by itself."""
        for layer in self.layers:
            layer.set_reshard_after_forward(False, recurse=False)
        for unit in self.units:
            unit.unshard()
        yield
        self._empty_pass()
        for layer in self.layers:
            layer.set_reshard_after_forward(True, recurse=False)
        for unit in self.units:
            unit.reshard()

    @torch.enable_grad()
    def _empty_pass(self) -> None:
        """End FSDP's iteration. It prefetches by the order of the calls since the last one."""
        nothing = torch.zeros((), device=self.world.device, requires_grad=True)
        self.root(nothing.clone).backward()
