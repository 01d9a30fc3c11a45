"""Augmenting features, a batch at a time, on whatever device they are on.

Each utterance draws from its own seed, so its result does not depend on its batch.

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
from stapes.nn.padding import valid_frames

KNOTS = 4  # of a random curve over the bins
NATS_PER_DB = math.log(10) / 10
GRAIN = 1.7  # the range, in nats, over which noise flickers from frame to frame


def stretch(features: Tensor, lengths: Tensor, new_lengths: Tensor, frames: int) -> Tensor:
    """Interpolate each utterance of (B, T, F) to its new length, in a batch `frames` long."""
    if lengths.equal(new_lengths):
        return F.pad(features, (0, 0, 0, frames - features.size(1)))
    last = (lengths - 1)[:, None]
    positions = (torch.arange(frames) * (last / (new_lengths[:, None] - 1).clamp_min(1))).minimum(
        last
    )
    left = positions.long()
    origins = torch.arange(len(features))[:, None] * features.size(1)
    neighbours = (torch.stack([left, (left + 1).minimum(last)]) + origins).to(features.device)
    before, after = (
        features.flatten(0, 1).index_select(0, neighbours.flatten()).view(*neighbours.shape, -1)
    )
    return before.lerp_(after, (positions - left).to(features.device)[:, :, None])


def distort(
    features: Tensor,
    lengths: Tensor,
    seeds: Sequence[int],
    settings: AugmentSettings,
    hop_ms: float,
) -> Tensor:
    """Warp, add hiss to, colour and mask log mel features (B, T, F)."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    if settings.warp:
        features = _warp(features, settings.warp, rngs)
    if settings.hiss:
        features = _add_hiss(features, lengths, settings, rngs)
    if settings.colour_db:
        spread = settings.colour_db * NATS_PER_DB
        colours = [rng.normal(rng.normal(0, spread), spread, KNOTS) for rng in rngs]
        features = features + _curves(colours, features.size(2)).to(features.device)

    batch, frames, bins = features.shape
    hidden_bins = np.zeros((batch, 1, bins), bool)
    hidden_frames = np.zeros((batch, frames, 1), bool)
    for row, (rng, length) in enumerate(zip(rngs, lengths.tolist(), strict=True)):
        _mask(hidden_bins[row, 0], settings.frequency_masks, settings.frequency_width, rng)
        count = int(settings.time_masks_per_second * length * hop_ms / 1000 + rng.random())
        widest = min(settings.time_width, int(length * settings.time_share))
        _mask(hidden_frames[row, :length], settings.time_masks + count, widest, rng)
    masked, mean = features, _mean_spectrum(features, lengths)
    for hidden in (hidden_bins, hidden_frames):
        masked = masked.lerp(mean, torch.from_numpy(hidden).to(features))
    setattr(masked, UNMASKED, features)
    return masked


def _mean_spectrum(features: Tensor, lengths: Tensor) -> Tensor:
    """(B, 1, F)"""
    valid = valid_frames(lengths, features.size(1), features.device).to(features.dtype)
    return (valid / valid.sum(1, keepdim=True))[:, None] @ features


def _curves(knots: Sequence[np.ndarray], bins: int) -> Tensor:
    """(B, 1, F) lines through values at evenly spaced bins."""
    values = torch.from_numpy(np.stack(knots)).float()[:, None]
    return F.interpolate(values, bins, mode="linear", align_corners=True)


def _warp(features: Tensor, warp: float, rngs: Sequence[np.random.Generator]) -> Tensor:
    """Like another vocal tract, it leaves the lowest bin where it is."""
    bins = features.size(2)
    shifts = [np.append(0, rng.uniform(-warp, warp, KNOTS - 1) * bins) for rng in rngs]
    positions = (torch.arange(bins) + _curves(shifts, bins)).clamp(0, bins - 1)
    index = torch.arange(bins, device=features.device)[:, None]
    return features @ (1 - (index - positions.to(features.device)).abs()).clamp_min(0)


def _add_hiss(
    features: Tensor,
    lengths: Tensor,
    settings: AugmentSettings,
    rngs: Sequence[np.random.Generator],
) -> Tensor:
    rows = [row for row, rng in enumerate(rngs) if rng.random() < settings.hiss]
    if not rows:
        return features
    grain = np.zeros((len(rows), *features.shape[1:]), np.float32)
    colours = []
    for row, noise in zip(rows, grain, strict=True):
        rng = rngs[row]
        colours.append(rng.normal(-rng.uniform(0, settings.hiss_db) * NATS_PER_DB, 1, KNOTS))
        rng.random(dtype=np.float32, out=noise[: lengths[row]])
    clean = features[rows]
    level = _mean_spectrum(clean, lengths[rows]) + _curves(colours, grain.shape[2]).to(clean.device)
    hiss = torch.from_numpy(grain).to(clean.device).sub_(0.5).mul_(GRAIN).add_(level)
    noisy = clean.exp_().add_(hiss.exp_()).log_()  # several times faster than torch.logaddexp
    return features.index_copy(0, torch.tensor(rows, device=clean.device), noisy)


def _mask(hidden: np.ndarray, count: int, widest: int, rng: np.random.Generator) -> None:
    """SpecAugment (Park et al., 2019). The caller fills the masks with the mean spectrum."""
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = int(width_draw * (min(widest, len(hidden)) + 1))
        start = int(start_draw * (len(hidden) - width + 1))
        hidden[start : start + width] = True
