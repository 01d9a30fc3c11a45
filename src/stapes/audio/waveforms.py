"""Checking and downmixing the waveforms that callers pass to a model."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stapes.audio.channels import CANCELLED, FAINTEST, SHORTEST, WINDOW
from stapes.errors import StapesError

LOUDEST = 16  # far past clipping: such samples are on the scale of 16-bit integers


def checked_waveform(samples: ArrayLike | Tensor, channel: int | None = None) -> Tensor:
    """Turn a caller's audio into a mono float32 tensor (samples,) on the CPU.

    Args:
        samples: Floating-point audio in [-1, 1], as (samples,) or (channels, samples).
        channel: The channel to take, from 0, or None to downmix all.

    Raises:
        StapesError: It has another shape or type, holds NaN, or is on the scale of 16-bit integers.
    """
    try:
        tensor = samples if isinstance(samples, Tensor) else torch.from_numpy(np.array(samples))
        waveform = mono(tensor.detach())
        if channel is not None:
            if not 0 <= channel < len(channels := torch.atleast_2d(tensor.detach())):
                raise ValueError(f"It has no channel {channel}, counting from 0.")
            waveform = channels[channel]
        waveform = waveform.to("cpu", torch.float32)
    except (ValueError, TypeError) as error:
        raise StapesError(f"this cannot be taken as audio. {error}") from None
    if not (waveform.abs() <= LOUDEST).all():
        raise StapesError(
            "this audio has samples that are NaN, or far outside [-1, 1]. Divide 16-bit samples by "
            "32768."
        )
    return waveform


def mono(waveform: Tensor, window: int = WINDOW) -> Tensor:
    """Downmix (samples,) or (channels, samples) to (samples,), by the rule of `audio.channels`.

    TorchScript compiles this function and cannot read globals, so constants are default arguments.
    """
    if not isinstance(waveform, Tensor):
        waveform = torch.tensor(waveform)  # from NumPy
    if not waveform.is_floating_point():
        raise ValueError("Pass floating-point samples in [-1, 1], not integers.")
    if waveform.dim() == 1:
        return waveform
    if waveform.dim() != 2 or waveform.size(0) > 32:
        raise ValueError("Pass a waveform as (samples,) or (channels, samples).")
    last = max(0, waveform.size(1) // window - 1) * window
    windows = [waveform[:, start : start + window] for start in range(0, last, window)]
    windows.append(waveform[:, last:])
    return torch.cat([_in_phase(channels) for channels in windows], 1).mean(0)


def _in_phase(
    channels: Tensor,
    shortest: int = SHORTEST,
    cancelled: float = CANCELLED,
    faintest: float = FAINTEST,
) -> Tensor:
    """Invert those of (channels, samples) that would cancel the others in an average."""
    if channels.size(1) < shortest:
        return channels
    centred = channels.float() - channels.float().mean(1, keepdim=True)
    covariance = centred @ centred.t() / channels.size(1)
    powers = covariance.diagonal()
    if powers.mean() < faintest or covariance.mean() >= cancelled * powers.mean() / len(powers):
        return channels
    reference = int((powers > powers.max() / 4).long().argmax())
    return torch.where(covariance[reference, :, None] < 0, -channels, channels)
