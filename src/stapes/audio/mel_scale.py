"""Slaney's mel filters in NumPy, for scoring audio.

The front ends take the same filters from torchaudio. Scoring imports no torch, which would take
longer than scoring a small test set does (`python -m benchmarks audio`).
"""

import math

import numpy as np
from numpy.typing import NDArray

FLOOR = 1e-5  # mel magnitudes are raised to this before their logarithm is taken


def slaney_filters(
    rate: int, fft_size: int, bins: int, low_hz: float, top_hz: float
) -> NDArray[np.float32]:
    """Triangular filters of equal area, as librosa makes by default: (fft_size / 2 + 1, bins)."""
    step = math.log(6.4) / 27  # the scale is linear up to 1 kHz, which is 15 mel

    def mel(hertz: float) -> float:
        return hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / step

    mels = np.linspace(mel(low_hz), mel(top_hz), bins + 2)
    edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp(step * (mels - 15)))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.arange(fft_size // 2 + 1)[:, None] * (rate / fft_size)
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return (triangles.clip(0) * 2 / (high - low)).astype(np.float32)
