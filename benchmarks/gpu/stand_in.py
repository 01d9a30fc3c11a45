"""A stand-in for a GPU, on which the CUDA code paths run on a machine that has none.

Its tensors say that they are on `cuda:0`, and hold their values on the CPU. They follow CUDA's
autocast rules, refuse to be mixed with CPU tensors, and note each operation at which the host would
wait for a real device. That shows nothing of NCCL, of the Triton kernels, of rounding or of speed.

It patches private parts of torch, for good. So give it a process of its own.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_map

NAME = "stand-in"
CUDA, CPU, META = torch.device("cuda", 0), torch.device("cpu"), torch.device("meta")
WAIT_MESSAGE = "called a synchronizing CUDA operation"  # as torch's sync debug mode words it

# Operators whose result the host needs, if only for its size.
READ_BACK = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2"),
    *("unique_consecutive", "_linalg_check_errors", "_ctc_loss", "_ctc_loss_backward"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}

# During a backward pass, autograd would ask the driver for the stream of each CUDA gradient. So the
# tensors that are made then are `meta` to torch's C++ side.
_state = SimpleNamespace(label=CUDA, reports_waits=False)


class OnDevice(Tensor):
    """A tensor on the stand-in. `host` is the CPU tensor that it stands for."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta = CUDA, True, False

    def __new__(cls, values: Tensor) -> "OnDevice":
        tensor = Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=_state.label,
        )
        tensor.host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _execute(operator, args, kwargs or {})

    def __repr__(self) -> str:
        return f"OnDevice({self.host!r})"

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, force: bool = False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def backward(self, inputs: Sequence[Tensor]) -> None:
        _state.label = META
        try:
            torch.autograd.backward(self, OnDevice(torch.ones_like(self.host)), inputs=inputs)
        finally:
            _state.label = CUDA
        for leaf in inputs:
            if leaf.grad is not None:
                leaf.grad = OnDevice(leaf.grad.host)


class _Factories(TorchDispatchMode):
    """Catches the operators that name the device and have no tensor on it, such as `zeros`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _execute(operator, args, kwargs or {})


def _execute(operator, args, kwargs):
    """Check an operator's arguments as CUDA would, and run it on their values."""
    wrappers, on_host = {}, []

    def unwrap(value):
        if isinstance(value, OnDevice):
            wrappers[id(value.host)] = value
            return value.host
        if isinstance(value, Tensor):
            on_host.append(value)
        return [*map(unwrap, value)] if isinstance(value, list | tuple) else value

    values, options = unwrap(args), {key: unwrap(value) for key, value in kwargs.items()}
    target = kwargs.get("device")
    to_device = bool(wrappers) if target is None else target.type in ("cuda", _state.label.type)
    if not (wrappers or to_device):
        return operator(*args, **kwargs)
    if target is not None:
        options["device"] = CPU
    name = operator._schema.name.removeprefix("aten::")
    if name in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
        return False
    _check_devices(operator, name, args, kwargs, on_host)
    if _waits(name, args, kwargs, to_device, on_host) and _state.reports_waits:
        warnings.warn(WAIT_MESSAGE, stacklevel=_callers_level())

    # Under autocast, CUDA's softmax converts from half precision itself. The CPU's cannot.
    if name in ("_softmax", "_log_softmax") and values[2]:
        values[0], values[2] = values[0].float(), False
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return OnDevice(operator(*values[:3], values[0].dtype).to(values[3]))
    is_autocast = torch.is_autocast_enabled("cpu")
    with torch.autocast("cpu", enabled=False) if is_autocast else nullcontext():
        result = operator(*values, **options)

    def wrap(value):
        if not isinstance(value, Tensor):
            return value
        if operator._schema.is_mutable and id(value) in wrappers:
            return wrappers[id(value)]
        is_host_argument = operator._schema.is_mutable and any(value is own for own in on_host)
        return OnDevice(value) if to_device and not is_host_argument else value

    result = wrap(result) if isinstance(result, Tensor) else tree_map(wrap, result)
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


def _check_devices(operator, name: str, args, kwargs, on_host: list[Tensor]) -> None:
    """Raise CUDA's error if the operator mixes devices. A CPU scalar may go with any tensor."""
    if (generator := kwargs.get("generator")) is not None and generator.device.type == "cpu":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if name in ("_to_copy", "copy_", "_ctc_loss", "_ctc_loss_backward"):
        return
    if name in INDEXING:  # its indices may be anywhere
        on_host = [x for x in (args[0], *args[2:3]) if not isinstance(x, OnDevice)]
    is_written = operator._schema.is_mutable and any(x is args[0] for x in on_host)
    if is_written or any(x.dim() or name in ("cat", "stack") for x in on_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")


def _waits(name: str, args, kwargs, to_device: bool, on_host: list[Tensor]) -> bool:
    """Whether the host would wait for a GPU at this operator."""
    if name == "_to_copy":
        return isinstance(args[0], OnDevice) != to_device and not kwargs.get("non_blocking")
    if name == "copy_":
        return bool(on_host) and not any(args[2:])
    if name in INDEXING:
        indices = (index for index in args[1] if index is not None)
        return any(index.dtype == torch.bool or not index.is_cuda for index in indices)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in READ_BACK


def _callers_level() -> int:
    """The `stacklevel` at which `_execute` blames the nearest caller outside torch."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals["__name__"].startswith(("torch", __name__)):
        frame, level = frame.f_back, level + 1
    return level


class _Kernel(torch.autograd.Function):
    """Runs a differentiable function on the values of its arguments, as one fused kernel would."""

    @staticmethod
    def forward(ctx, function: Callable, *arguments: OnDevice) -> tuple[OnDevice, ...]:
        ctx.inputs = [x.host.detach().requires_grad_(x.requires_grad) for x in arguments]
        with torch.enable_grad():
            ctx.outputs = function(*ctx.inputs)
        return tuple(OnDevice(output.detach()) for output in ctx.outputs)

    @staticmethod
    def backward(ctx, *gradients: OnDevice) -> tuple[OnDevice | None, ...]:
        wanted, incoming = [x for x in ctx.inputs if x.requires_grad], [g.host for g in gradients]
        found = iter(torch.autograd.grad(ctx.outputs, wanted, incoming, materialize_grads=True))
        return None, *(OnDevice(next(found)) if x.requires_grad else None for x in ctx.inputs)


def _as_autocast(*tensors: Tensor) -> list[Tensor]:
    if not torch.is_autocast_enabled("cuda"):
        return list(tensors)
    return [x.to(torch.get_autocast_dtype("cuda")) if x.is_floating_point() else x for x in tensors]


def _fused(function: Callable, *tensors: Tensor) -> tuple[Tensor, ...]:
    if not all(isinstance(tensor, OnDevice) for tensor in tensors):
        raise RuntimeError("Expected all tensors to be on the same device")
    return _Kernel.apply(function, *_as_autocast(*tensors))


def _replace_fused_operators() -> None:
    """These operators would ask the driver which kernel to use."""
    attention, lstm, cell = F.scaled_dot_product_attention, torch._VF.lstm, torch._VF.lstm_cell

    def on_device_attention(queries, keys, values, attn_mask=None, **options):
        if not queries.is_cuda:
            return attention(queries, keys, values, attn_mask, **options)
        if attn_mask is not None and attn_mask.size(-1) != keys.size(-2):
            raise RuntimeError("(*bias): last dimension must be contiguous")
        tensors = [x for x in (queries, keys, values, attn_mask) if x is not None]

        def in_float32(*own):
            exact = (x.float() if x.is_floating_point() else x for x in own)
            return (attention(*exact, **options).to(own[0].dtype),)

        return _fused(in_float32, *tensors)[0]

    def on_device_lstm(inputs, state, weights, *options):
        if not inputs.is_cuda:
            return lstm(inputs, state, weights, *options)

        def in_float32(*own):
            x, hidden, cell, *parameters = (tensor.float() for tensor in own)
            return [y.to(own[0].dtype) for y in lstm(x, (hidden, cell), parameters, *options)]

        return _fused(in_float32, inputs, *state, *weights)

    def on_device_cell(inputs, state, *weights):
        if not inputs.is_cuda:
            return cell(inputs, state, *weights)
        return _fused(lambda x, h, c, *own: cell(x, (h, c), *own), inputs, *state, *weights)

    def on_device_flash(*tensors, bounds, longest):
        sequence = torch.bucketize(torch.arange(len(tensors[0])), bounds.host, right=True)

        def within_sequences(*own):
            by_head = (x.float().transpose(0, 1) for x in own)
            mixed = attention(*by_head, sequence[:, None] == sequence)
            return (mixed.transpose(0, 1).to(own[0].dtype),)

        if len({x.dtype for x in tensors}) > 1 or bounds.dtype != torch.int32:
            raise RuntimeError("FlashAttention takes one dtype, and bounds in int32")
        return _Kernel.apply(within_sequences, *tensors)[0]

    from stapes.nn import flash

    flash.kernel = on_device_flash
    F.scaled_dot_product_attention = on_device_attention
    torch._VF.lstm = on_device_lstm
    torch._VF.lstm_cell = torch.lstm_cell = on_device_cell


def _answer_for_the_driver() -> None:
    def set_sync_debug_mode(mode: str) -> None:
        _state.reports_waits = mode == "warn"

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "get_device_name": lambda device=None: NAME,
        "get_device_properties": lambda device: SimpleNamespace(name=NAME, total_memory=1 << 34),
        "mem_get_info": lambda device=None: (1 << 34, 1 << 34),
        "max_memory_allocated": lambda device=None: 0,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_sync_debug_mode": set_sync_debug_mode,
    }
    idle = "_lazy_init init set_device synchronize manual_seed manual_seed_all set_rng_state"
    idle += " empty_cache reset_peak_memory_stats"
    for name, answer in (answers | {name: lambda *_, **__: None for name in idle.split()}).items():
        setattr(torch.cuda, name, answer)
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.backends.cudnn.enabled = False
    Tensor.pin_memory = lambda tensor: tensor
    fork_rng = torch.random.fork_rng
    torch.random.fork_rng = lambda devices=None, **options: fork_rng([], **options)


def _adapt_autograd_modes() -> None:
    # A wrapper's views cannot be inference tensors.
    torch.inference_mode.__enter__ = torch.no_grad.__enter__
    torch.inference_mode.__exit__ = torch.no_grad.__exit__

    class Recomputation(checkpoint._recomputation_hook):
        """Gradient checkpointing repeats a forward pass, which needs CUDA's autocast again."""

        def __enter__(self) -> None:
            self.label, _state.label = _state.label, CUDA
            super().__enter__()

        def __exit__(self, *error: object) -> None:
            super().__exit__(*error)
            _state.label = self.label

    checkpoint._recomputation_hook = Recomputation


def _move_modules_by_replacing_parameters() -> None:
    """`Module.to` swaps each parameter's data, which cannot turn it into a subclass."""
    original = nn.Module.to

    def to(module: nn.Module, *args, **kwargs) -> nn.Module:
        target, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if target is None:
            return original(module, dtype)
        moved: dict[Tensor, nn.Parameter] = {}  # so that tied weights stay tied
        for part in module.modules():
            for name, weight in part.named_parameters(recurse=False, remove_duplicate=False):
                if weight.device.type != target.type:
                    copy = nn.Parameter(weight.detach().to(target), weight.requires_grad)
                    part._parameters[name] = moved.setdefault(weight, copy)
            for name, buffer in part.named_buffers(recurse=False, remove_duplicate=False):
                part._buffers[name] = buffer.to(target)
            if isinstance(part, nn.RNNBase):
                part._init_flat_weights()
        return module

    nn.Module.to = to


def _replace_triton_kernels() -> None:
    from stapes.losses import (
        ctc_triton,
        joiner,
        joiner_triton,
        lattice_numba,
        lattice_triton,
        tdt_numba,
        tdt_triton,
    )

    def on_values(recursion: Callable) -> Callable:
        return lambda *tensors: tuple(map(OnDevice, recursion(*(x.host for x in tensors))))

    def ctc_losses(log_probs, lengths, targets, target_lengths, blank_id):
        sizes = [x.host if x.is_cuda else x for x in (lengths, target_lengths)]

        def losses(log_probs, targets):
            by_frame = log_probs.transpose(0, 1)
            return (F.ctc_loss(by_frame, targets, *sizes, blank_id, "none", zero_infinity=True),)

        return _Kernel.apply(losses, log_probs, targets)[0]

    lattice_triton.occupancies = on_values(lattice_numba.occupancies)
    tdt_triton.occupancies = on_values(tdt_numba.occupancies)
    ctc_triton.ctc_losses = ctc_losses
    joiner_triton.TritonChunks = joiner.Chunks


def install() -> None:
    """From now on, this process has one GPU: the stand-in."""
    from torch.utils import _foreach_utils, backend_registration

    # With another accelerator registered, autograd looks for streams there and not in CUDA.
    backend_registration._setup_privateuseone_for_python_backend("unused")
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor` then copies to the device in sight
    torch.autograd.set_multithreading_enabled(False)
    _foreach_utils._foreach_supported_types.append(OnDevice)
    _answer_for_the_driver()
    _adapt_autograd_modes()
    _replace_fused_operators()
    _move_modules_by_replacing_parameters()
    _replace_triton_kernels()
    _Factories().__enter__()
