"""Masks, packing and reversal for padded batches, and sending what the host plans to a GPU."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device, without waiting for a GPU to finish its earlier work.

    For a few kilobytes, such as lengths, `to(device, non_blocking=True)` does too.
    """
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """A mask (batch, frames), true where a frame is not padding. `lengths` may be on the CPU."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]


def real_frames(lengths: Tensor, frames: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where a batch's N real frames are: their places (N,) once it is flattened, and their mask.

    With `lengths` on the CPU, this does not wait for the device.
    """
    valid = valid_frames(lengths, frames, lengths.device)
    places = valid.flatten().nonzero()[:, 0]
    return upload(places, device), upload(valid, device)


def packed(batch: Tensor, places: Tensor | None) -> Tensor:
    """The real frames (N, width) of a batch (batch, frames, width).

    An exported graph cannot count them. It gives no `places`, and the batch stays as it is.
    """
    return batch if places is None else batch.flatten(0, 1).index_select(0, places)


def unpacked(frames: Tensor, places: Tensor | None, valid: Tensor) -> Tensor:
    """The inverse of `packed`. The padding is zeros."""
    if places is None:
        return frames * valid[:, :, None]
    batch = frames.new_zeros(valid.numel(), frames.size(1))
    return batch.index_copy_(0, places, frames).unflatten(0, valid.shape)


def reversed_within(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row of (batch, frames, ...) within its length, leaving the padding in place."""
    positions = torch.arange(values.size(1), device=values.device)
    mirrored = lengths.to(values.device, non_blocking=True)[:, None] - 1 - positions
    rows = torch.arange(values.size(0), device=values.device)[:, None]
    return values[rows, torch.where(mirrored >= 0, mirrored, positions)]
