"""Masks and reversal for padded batches."""

import torch
from torch import Tensor


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """A mask (batch, frames), true where a frame is not padding. `lengths` may be on the CPU."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]


def reversed_within(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row of (batch, frames, ...) within its length, leaving the padding in place."""
    positions = torch.arange(values.size(1), device=values.device)
    mirrored = lengths.to(values.device)[:, None] - 1 - positions
    rows = torch.arange(values.size(0), device=values.device)[:, None]
    return values[rows, torch.where(mirrored >= 0, mirrored, positions)]
