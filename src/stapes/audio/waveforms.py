"""What a caller may pass as a waveform, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor


def mono(waveform: Tensor) -> Tensor:
    if not isinstance(waveform, Tensor):
        waveform = torch.tensor(waveform)  # from NumPy
    if not waveform.is_floating_point():
        raise ValueError("Pass floating-point samples in [-1, 1], not integers.")
    if waveform.dim() == 1:
        return waveform
    if waveform.dim() != 2 or waveform.size(0) > 32:
        raise ValueError("Pass a waveform as (samples,) or (channels, samples).")
    return waveform.mean(0)
