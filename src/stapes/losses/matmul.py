"""The fastest matrix product that torch offers for the joiner's shapes."""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

# torch sends float32 products to MKL, which runs at half speed on AMD processors. oneDNN ships
# in the same wheel and uses whatever instructions the processor has.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
SMALLEST_ONEDNN_PRODUCT = 1 << 24  # multiplications; below this, setting it up costs more


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `rows @ weight.T + bias` for matrices. Autograd cannot differentiate it."""
    if _suits_onednn(rows, weight):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return torch.nn.functional.linear(rows, weight, bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`torch.nn.functional.linear`, with the fast product in the forward and the backward pass."""
    if torch.is_autocast_enabled(inputs.device.type) or not _suits_onednn(inputs, weight):
        return torch.nn.functional.linear(inputs, weight, bias)
    return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        HAS_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and rows.is_cpu
        and rows.dtype == torch.float32
        and rows.numel() * weight.size(0) >= SMALLEST_ONEDNN_PRODUCT
    )


class _Context(FunctionCtx):
    needs_input_grad: tuple[bool, bool, bool]
    saved_tensors: tuple[Tensor, Tensor]  # the rows and the weight


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(gradient, weight.T) if needed[0] else None,
            product(gradient.T, rows.T) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )
