"""Padded batches."""

import torch
from torch import Tensor


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """(batch, frames), true where a frame is not padding. `lengths` may live on the host."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]


def reversed_within(values: Tensor, lengths: Tensor) -> Tensor:
    """Each row of (batch, frames, ...) backwards, with its padding left where it is."""
    places = torch.arange(values.size(1), device=values.device)
    mirrored = lengths.to(values.device)[:, None] - 1 - places
    rows = torch.arange(values.size(0), device=values.device)[:, None]
    return values[rows, torch.where(mirrored >= 0, mirrored, places)]
