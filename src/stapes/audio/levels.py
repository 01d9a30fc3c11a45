"""Detecting silence and clipping in a waveform, and trimming its quiet ends."""

import numpy as np

from stapes.audio.reading import Samples

SILENCE = 1e-4  # -80 dB: three steps of 16-bit audio


def is_silent(samples: Samples) -> bool:
    """Whether the waveform stays within -80 dB of a constant."""
    return bool(np.ptp(samples) < 2 * SILENCE)


def clipped_share(samples: Samples) -> float:
    """The share of samples that repeat the highest or lowest value, if that is near full scale."""
    extremes = [value for value in (samples.min(), samples.max()) if abs(value) > 0.45]
    flat = samples[1:][samples[1:] == samples[:-1]]
    return sum(int((flat == value).sum()) for value in extremes) / len(samples)


def loud_span(samples: Samples, rate: int, decibels: float) -> tuple[int, int]:
    """The start and end, in samples, of what is left when the quiet ends are trimmed.

    It runs from the first to the last 25 ms frame within `decibels` of the loudest frame, with 50
    ms more on either side.
    """
    block = rate // 40
    energies = np.pad(samples, (0, -len(samples) % block), "edge").reshape(-1, block).var(1)
    loud = np.flatnonzero(energies >= energies.max() * 10 ** (-decibels / 10))
    return max(0, int(loud[0] - 2) * block), min(len(samples), int(loud[-1] + 3) * block)
