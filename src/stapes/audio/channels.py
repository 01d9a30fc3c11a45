"""The one rule by which several channels become one.

They are averaged. Where that would cancel the sound, as when one microphone is wired the other way
round, the opposed channels are inverted first. `waveforms.mono` is the same rule for tensors.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stapes.audio.samples import Samples

WINDOW = 1 << 15  # samples that are judged together; the last window also takes what remains
SHORTEST = 64  # fewer samples may be opposed by chance
CANCELLED = 1 / 4  # of the power that the average of unrelated channels would have: -6 dB
FAINTEST = 1e-8  # a power of -80 dB, under which there is nothing to lose


def mixed(channels: Samples) -> Samples:
    """(samples, channels) to (samples,)."""
    if channels.shape[1] == 1:
        return average(channels)
    parts = []
    for window in np.split(channels, range(WINDOW, len(channels) - WINDOW + 1, WINDOW)):
        plain = average(window)
        signs = _signs(window, plain)
        parts.append(plain if signs is None else average(window * signs))
    return np.concatenate(parts)


def average(channels: Samples) -> Samples:
    if channels.shape[1] == 1:
        return np.ascontiguousarray(channels[:, 0])
    if channels.shape[1] == 2:  # the same bits as `mean`, several times faster
        return (channels[:, 0] + channels[:, 1]) / np.float32(2)
    return np.ascontiguousarray(channels).mean(1)


def mixed_blocks(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """What `mixed` gives for the blocks joined up, however they were cut."""
    held = None
    for block in blocks:
        if block.shape[1] == 1:
            yield mixed(block)
            continue
        held = block if held is None else np.concatenate([held, block])
        if (ready := (len(held) // WINDOW - 1) * WINDOW) > 0:
            yield mixed(held[:ready])
            held = held[ready:]
    if held is not None:
        yield mixed(held)


def may_cancel(segment: Samples, plain: Samples, first: int) -> bool:
    """Whether a segment cancels within any of its file's windows.

    `plain` is its average, and `first` the sample at which it starts.
    """
    if segment.shape[1] == 1:
        return False
    edges = range(-first % WINDOW, len(segment), WINDOW)
    pieces = zip(np.split(segment, edges), np.split(plain, edges), strict=True)
    return any(_signs(*piece) is not None for piece in pieces)


def _signs(window: Samples, plain: Samples) -> Samples | None:
    """1 or -1 for each channel; None if they do not cancel in their average, `plain`."""
    if len(window) < SHORTEST:
        return None
    left, share = plain.var(), CANCELLED / window.shape[1]
    if left >= share * np.einsum("ij,ij->", window, window) / window.size:
        return None  # the usual case, settled without taking the channels' offsets away
    covariance = np.cov(window.T, bias=True)
    powers = covariance.diagonal()
    if powers.mean() < FAINTEST or left >= share * powers.mean():
        return None
    # The first loud channel keeps its sign. The loudest would change from window to window.
    reference = np.argmax(powers > powers.max() / 4)
    return np.where(covariance[reference] < 0, -1, 1).astype(np.float32)
