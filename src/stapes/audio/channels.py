"""Downmixing several channels to mono.

The channels are averaged. Where that would cancel the sound, as when one microphone has reversed
polarity, the out-of-phase channels are inverted first. `waveforms.mono` is the same rule for
tensors.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stapes.audio.samples import Samples

WINDOW = 1 << 15  # polarity is decided for this many samples at once; the last window is longer
SHORTEST = 64  # samples; fewer could be out of phase by chance
# Channels cancel if their average has under this share (-6 dB) of the power that it would have if
# they were uncorrelated.
CANCELLED = 1 / 4
FAINTEST = 1e-8  # a power of -80 dB, under which there is no sound to lose


def mixed(channels: Samples) -> Samples:
    """Downmix (samples, channels) to (samples,), inverting channels that would cancel."""
    if channels.shape[1] == 1:
        return average(channels)
    parts = []
    for window in np.split(channels, range(WINDOW, len(channels) - WINDOW + 1, WINDOW)):
        mean = average(window)
        signs = _signs(window, mean)
        parts.append(mean if signs is None else average(window * signs))
    return np.concatenate(parts)


def average(channels: Samples) -> Samples:
    """Average (samples, channels) to (samples,), with no regard to polarity."""
    if channels.shape[1] == 1:
        return np.ascontiguousarray(channels[:, 0])
    if channels.shape[1] == 2:  # the same bits as `mean`, several times faster
        return (channels[:, 0] + channels[:, 1]) / np.float32(2)
    return np.ascontiguousarray(channels).mean(1)


def mixed_blocks(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Downmix a stream of blocks. The result equals `mixed` of the whole, however it was cut."""
    pending = None
    for block in blocks:
        if block.shape[1] == 1:
            yield mixed(block)
            continue
        pending = block if pending is None else np.concatenate([pending, block])
        if (ready := (len(pending) // WINDOW - 1) * WINDOW) > 0:
            yield mixed(pending[:ready])
            pending = pending[ready:]
    if pending is not None:
        yield mixed(pending)


def may_cancel(segment: Samples, mean: Samples, first: int) -> bool:
    """Whether a segment's channels cancel within any of the windows that its file is mixed in.

    Args:
        segment: (samples, channels).
        mean: The average of its channels, (samples,).
        first: The sample of the file at which it starts.
    """
    if segment.shape[1] == 1:
        return False
    edges = range(-first % WINDOW, len(segment), WINDOW)
    pieces = zip(np.split(segment, edges), np.split(mean, edges), strict=True)
    return any(_signs(*piece) is not None for piece in pieces)


def _signs(window: Samples, mean: Samples) -> Samples | None:
    """The polarity, 1 or -1, for each channel. None if they do not cancel in their `mean`."""
    if len(window) < SHORTEST:
        return None
    mean_power, share = mean.var(), CANCELLED / window.shape[1]
    if mean_power >= share * np.einsum("ij,ij->", window, window) / window.size:
        return None  # the usual case, settled without removing the channels' DC offsets
    covariance = np.cov(window.T, bias=True)
    powers = covariance.diagonal()
    if powers.mean() < FAINTEST or mean_power >= share * powers.mean():
        return None
    # The first loud channel keeps its sign. The loudest would change from window to window.
    reference = np.argmax(powers > powers.max() / 4)
    return np.where(covariance[reference] < 0, -1, 1).astype(np.float32)
