"""What a caller may pass as a waveform."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stapes.errors import StapesError

LOUDEST = 16  # far past clipping: such samples are on the scale of 16-bit integers


def checked_waveform(samples: ArrayLike | Tensor) -> Tensor:
    """One channel in float32, on the host."""
    try:
        given = samples if isinstance(samples, Tensor) else torch.from_numpy(np.array(samples))
        waveform = mono(given.detach()).to("cpu", torch.float32)
    except (ValueError, TypeError) as error:
        raise StapesError(f"this cannot be taken as audio. {error}") from None
    if not (waveform.abs() <= LOUDEST).all():
        raise StapesError(
            "this audio has samples that are NaN, or far outside [-1, 1]. Divide 16-bit samples by "
            "32768."
        )
    return waveform


def mono(waveform: Tensor) -> Tensor:
    """In the subset of Python that TorchScript compiles."""
    if not isinstance(waveform, Tensor):
        waveform = torch.tensor(waveform)  # from NumPy
    if not waveform.is_floating_point():
        raise ValueError("Pass floating-point samples in [-1, 1], not integers.")
    if waveform.dim() == 1:
        return waveform
    if waveform.dim() != 2 or waveform.size(0) > 32:
        raise ValueError("Pass a waveform as (samples,) or (channels, samples).")
    return waveform.mean(0)
