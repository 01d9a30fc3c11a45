"""Feature augmentation for a batch, on its own device: SpecAugment, VTLP, noise and colouring.

Each utterance draws from its own seed, so its result does not depend on its batch. torchaudio's
masks draw from torch's global generator, and know nothing of an utterance's length in a padded
batch, so they are not used.

Shapes: B utterances, T frames, F bins.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.batching.config import AugmentSettings
from stapes.nn.cmvn import UNMASKED
from stapes.nn.padding import upload, valid_frames

KNOTS = 4  # the points that define a random piecewise-linear curve over the bins
NATS_PER_DB = math.log(10) / 10
NOISE_RANGE = 1.7  # how far the added noise's log energy varies from frame to frame, in nats


def stretch(features: Tensor, lengths: Tensor, new_lengths: Tensor, frames: int) -> Tensor:
    """Stretch each utterance in time, by linear interpolation (tempo perturbation).

    Args:
        features: (B, T, F).
        lengths: The frames that each utterance has, (B,), on the CPU.
        new_lengths: The frames that each is to have, (B,), on the CPU.
        frames: The padded length of the result.

    Returns:
        (B, frames, F). Frames past an utterance's new length are not necessarily zero.
    """
    if lengths.equal(new_lengths):
        return F.pad(features, (0, 0, 0, frames - features.size(1)))
    last = (lengths - 1)[:, None]
    step = last / (new_lengths[:, None] - 1).clamp_min(1)
    positions = (torch.arange(frames) * step).minimum(last)
    left = positions.long()
    row_starts = torch.arange(len(features))[:, None] * features.size(1)
    neighbours = upload(torch.stack([left, (left + 1).minimum(last)]) + row_starts, features.device)
    before, after = (
        features.flatten(0, 1).index_select(0, neighbours.flatten()).view(*neighbours.shape, -1)
    )
    return before.lerp_(after, upload(positions - left, features.device)[:, :, None])


def augment_features(
    features: Tensor,
    lengths: Tensor,
    seeds: Sequence[int],
    settings: AugmentSettings,
    hop_ms: float,
) -> Tensor:
    """Apply frequency warping (VTLP), noise, a random spectral colour and SpecAugment, in order.

    Args:
        features: Log mel features (B, T, F).
        lengths: The frames that each utterance has, (B,), on the CPU.
        seeds: One for each utterance.
        settings: Which augmentations apply, and how strongly.
        hop_ms: The frame shift, in milliseconds.

    Returns:
        (B, T, F), with the masks filled by each utterance's mean spectrum. The tensor carries the
            features from before masking as its attribute `nn.cmvn.UNMASKED`, for CMVN's statistics.
    """
    rngs = [np.random.default_rng(seed) for seed in seeds]
    if settings.warp:
        features = _warp(features, settings.warp, rngs)
    if settings.hiss:
        features = _add_hiss(features, lengths, settings, rngs)
    if settings.colour_db:
        spread = settings.colour_db * NATS_PER_DB
        colours = [rng.normal(rng.normal(0, spread), spread, KNOTS) for rng in rngs]
        features = features + upload(_curves(colours, features.size(2)), features.device)

    batch, frames, bins = features.shape
    frequency_mask = np.zeros((batch, 1, bins), bool)
    time_mask = np.zeros((batch, frames, 1), bool)
    for row, (rng, length) in enumerate(zip(rngs, lengths.tolist(), strict=True)):
        widths = settings.frequency_min_width, settings.frequency_width
        _draw_masks(frequency_mask[row, 0], settings.frequency_masks, widths, rng)
        count = int(settings.time_masks_per_second * length * hop_ms / 1000 + rng.random())
        widths = (
            settings.time_min_width,
            min(settings.time_width, int(length * settings.time_share)),
        )
        _draw_masks(time_mask[row, :length], settings.time_masks + count, widths, rng)
    masked, mean = features, _mean_spectrum(features, lengths)
    for mask in (frequency_mask, time_mask):
        masked = masked.lerp(mean, upload(torch.from_numpy(mask), features.device).to(features))
    setattr(masked, UNMASKED, features)
    return masked


def _mean_spectrum(features: Tensor, lengths: Tensor) -> Tensor:
    """Each utterance's mean over its valid frames, as (B, 1, F)."""
    valid = valid_frames(lengths, features.size(1), features.device).to(features.dtype)
    return (valid / valid.sum(1, keepdim=True))[:, None] @ features


def _curves(knots: Sequence[np.ndarray], bins: int) -> Tensor:
    """Interpolate each utterance's evenly spaced knots linearly over the bins, as (B, 1, F)."""
    values = torch.from_numpy(np.stack(knots)).float()[:, None]
    return F.interpolate(values, bins, mode="linear", align_corners=True)


def _warp(features: Tensor, warp: float, rngs: Sequence[np.random.Generator]) -> Tensor:
    """Warp the frequency axis, much as VTLP does. The lowest bin stays where it is."""
    bins = features.size(2)
    shifts = [np.append(0, rng.uniform(-warp, warp, KNOTS - 1) * bins) for rng in rngs]
    positions = (torch.arange(bins) + _curves(shifts, bins)).clamp(0, bins - 1)
    index = torch.arange(bins, device=features.device)[:, None]
    return features @ (1 - (index - upload(positions, features.device)).abs()).clamp_min(0)


def _add_hiss(
    features: Tensor,
    lengths: Tensor,
    settings: AugmentSettings,
    rngs: Sequence[np.random.Generator],
) -> Tensor:
    """Add stationary noise of a random colour to some utterances, in the log mel domain."""
    rows = [row for row, rng in enumerate(rngs) if rng.random() < settings.hiss]
    if not rows:
        return features
    draws = np.zeros((len(rows), *features.shape[1:]), np.float32)
    colours = []
    for row, noise in zip(rows, draws, strict=True):
        rng = rngs[row]
        colours.append(rng.normal(-rng.uniform(0, settings.hiss_db) * NATS_PER_DB, 1, KNOTS))
        rng.random(dtype=np.float32, out=noise[: lengths[row]])
    device = features.device
    chosen = upload(torch.tensor(rows), device)
    clean = features[chosen]
    level = _mean_spectrum(clean, lengths[rows]) + upload(_curves(colours, draws.shape[2]), device)
    hiss = upload(torch.from_numpy(draws), device).sub_(0.5).mul_(NOISE_RANGE).add_(level)
    noisy = clean.exp_().add_(hiss.exp_()).log_()  # several times faster than torch.logaddexp
    return features.index_copy(0, chosen, noisy)


def _draw_masks(
    mask: np.ndarray, count: int, widths: tuple[int, int], rng: np.random.Generator
) -> None:
    """Set `count` random spans of a 1-D mask to True, as SpecAugment does (Park et al., 2019)."""
    widest = min(widths[1], len(mask))
    narrowest = min(widths[0], widest)
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = narrowest + int(width_draw * (widest - narrowest + 1))
        start = int(start_draw * (len(mask) - width + 1))
        mask[start : start + width] = True
