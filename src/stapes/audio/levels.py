"""What a waveform's level says of it."""

import numpy as np

from stapes.audio.reading import Samples

SILENCE = 1e-4  # -80 dB: three steps of 16-bit audio


def is_silent(samples: Samples) -> bool:
    return bool(np.ptp(samples) < 2 * SILENCE)


def clipped_share(samples: Samples) -> float:
    """Of the samples that repeat the highest or the lowest value, near full scale."""
    extremes = [value for value in (samples.min(), samples.max()) if abs(value) > 0.45]
    flat = samples[1:][samples[1:] == samples[:-1]]
    return sum(int((flat == value).sum()) for value in extremes) / len(samples)


def loud_span(samples: Samples, rate: int, decibels: float) -> tuple[int, int]:
    """From the first to the last 25 ms within `decibels` of the loudest, and 50 ms either side."""
    block = rate // 40
    energies = np.pad(samples, (0, -len(samples) % block), "edge").reshape(-1, block).var(1)
    loud = np.flatnonzero(energies >= energies.max() * 10 ** (-decibels / 10))
    return max(0, int(loud[0] - 2) * block), min(len(samples), int(loud[-1] + 3) * block)
