"""Padded batches."""

import torch
from torch import Tensor


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """(batch, frames), true where a frame is not padding. `lengths` may live on the host."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]
