"""FlashAttention for a padded batch. It takes no mask, but it takes sequences of any lengths.

So each row is given to it as two sequences: its real frames, and its padding. Nothing is copied to
pack them, and the host does not wait for their lengths.

Shapes: B rows, H heads, T frames, E a head's width.
"""

import logging

import torch
from torch import Tensor
from torch.nn import functional as F

log = logging.getLogger(__name__)

WIDEST_HEAD = 128  # wider ones have a backward pass only on some GPUs
_devices: set[torch.device] = set()  # on which it has passed its trial


def switch_on_if_it_works(device: torch.device) -> None:
    """Use it on this GPU from now on, if it runs there and agrees with masked attention."""
    inputs = [torch.randn(2, 2, 150, 64, device=device).half().requires_grad_() for _ in "qkv"]
    valid = torch.arange(150, device=device) < torch.tensor([[150], [70]], device=device)

    def with_gradients(output: Tensor) -> Tensor:
        real = output * valid[:, None, :, None]
        for tensor in inputs:
            tensor.grad = None
        real.float().square().sum().backward(inputs=inputs)
        return torch.stack([real, *(tensor.grad for tensor in inputs if tensor.grad is not None)])

    queries, keys, values = inputs
    mask = valid[:, None, None]
    expected = with_gradients(F.scaled_dot_product_attention(queries, keys, values, mask)).float()
    try:
        error = with_gradients(attend_within_lengths(queries, keys, values, valid)) - expected
        fault = "" if error.norm() < 0.01 * expected.norm() else "its result differs"
    except RuntimeError as refusal:  # as on a GPU before Ampere
        fault = str(refusal).partition("\n")[0]
    if fault:
        log.info("FlashAttention is not used on this GPU: %s", fault)
    else:
        _devices.add(valid.device)  # with its index, as every tensor has it


@torch.jit.unused
def applies(queries: Tensor, keys: Tensor, mask: Tensor) -> bool:
    """Whether it can do this self-attention: one whose mask (B, 1, 1, T) hides only padding."""
    if queries.device not in _devices or torch.compiler.is_compiling():
        return False
    batch, _, frames, width = queries.shape
    is_half = queries.dtype in (torch.float16, torch.bfloat16) and keys.dtype == queries.dtype
    hides_padding = mask.dtype == torch.bool and mask.shape == (batch, 1, 1, frames)
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    has_kernel = width % 8 == 0 and width <= WIDEST_HEAD
    return is_half and hides_padding and has_kernel and not is_deterministic


@torch.jit.unused
def attend_within_lengths(queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor) -> Tensor:
    """Self-attention of (B, H, T, E) tensors. `valid` (B, T) is true up to each row's length."""
    batch, _, frames, _ = queries.shape
    starts = torch.arange(batch, device=valid.device) * frames
    bounds = torch.stack([starts + valid.sum(1), starts + frames], 1).flatten()
    by_frame = (each.transpose(1, 2).flatten(0, 1) for each in (queries, keys, values))
    mixed = kernel(*by_frame, bounds=F.pad(bounds, (1, 0)).int(), longest=frames)
    return mixed.unflatten(0, (batch, frames)).transpose(1, 2)


def kernel(*tensors: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """Attention of queries, keys and values (B × T, H, E), in the sequences between `bounds`."""
    # torch's public `varlen_attn` takes cuDNN on an H100, which makes a plan for every new shape.
    arguments = bounds, bounds, longest, longest, 0.0, False, False  # no dropout, and not causal
    return torch.ops.aten._flash_attention_forward(*tensors, *arguments)[0]
