"""Converting between whole tensors, as checkpoints store them, and those that FSDP has sharded."""

from collections.abc import Callable
from typing import TypeVar, cast

from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

State = TypeVar("State")  # a tensor, or nested dicts and lists with tensors in them


def is_sharded(tensor: Tensor) -> bool:
    """Whether each rank holds only a slice of it."""
    return isinstance(tensor, DTensor)


def local_part(tensor: Tensor) -> Tensor:
    """This rank's slice, not copied; the tensor itself if it is not sharded."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def sharded_like(tensor: Tensor, model: Tensor) -> Tensor:
    """A whole tensor, sharded as `model` is if that is sharded. It needs no communication."""
    if not isinstance(model, DTensor) or isinstance(tensor, DTensor):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)


def whole(state: State) -> State:
    """The state with each sharded tensor gathered on the CPU. All ranks must call this together."""
    return _mapped(state, lambda t: t.full_tensor().detach().cpu() if isinstance(t, DTensor) else t)


def whole_on_rank0(state: State) -> State:
    """Like `whole`, but the other ranks keep their slices, and so spare their hosts' memory."""

    def gather(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            return tensor
        gathered = tensor.full_tensor()
        return gathered.cpu() if tensor.device_mesh.get_rank() == 0 else tensor

    return _mapped(state, gather)


def on_host(state: State) -> State:
    """A deep copy, with every tensor on the CPU."""
    return _mapped(state, lambda tensor: tensor.detach().to("cpu", copy=True))


def _mapped(state: State, convert: Callable[[Tensor], Tensor]) -> State:
    if isinstance(state, dict):
        return cast(State, {key: _mapped(value, convert) for key, value in state.items()})
    if isinstance(state, list):
        return cast(State, [_mapped(value, convert) for value in state])
    return cast(State, convert(state)) if isinstance(state, Tensor) else state
