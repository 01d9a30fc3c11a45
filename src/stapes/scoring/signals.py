"""How far one waveform is from another."""

import math
import warnings
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stapes.audio.mel_scale import FLOOR, slaney_filters
from stapes.audio.reading import Samples

WINDOWS_MS, BINS = (12.5, 25, 50), 160  # of the mel errors
CEPSTRA, CEPSTRAL_BINS = 13, 40
LIMIT_DB = 80  # of the SI-SDR, either way

Matrix = NDArray[np.floating]
_filters = cache(slaney_filters)


def log_mel(samples: Samples, rate: int, window_ms: float, hop_ms: float, bins: int) -> Matrix:
    """(frames, bins). The transform spans 100 ms or more, so that no narrow filter is empty."""
    window, hop, size = (
        round(rate * window_ms / 1000),
        round(rate * hop_ms / 1000),
        1 << (rate // 10).bit_length(),
    )
    padded = np.pad(samples, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1].astype(np.float32), size))
    return np.log(np.maximum(magnitudes @ _filters(rate, size, bins, 0, rate / 2), FLOOR))


def mel_errors(reference: Samples, made: Samples, rate: int) -> tuple[float, float]:
    """The mean absolute and squared difference of the log mels, averaged over the windows."""
    differences = [
        log_mel(made, rate, ms, ms / 4, BINS) - log_mel(reference, rate, ms, ms / 4, BINS)
        for ms in WINDOWS_MS
    ]
    absolute, squared = np.mean([(np.abs(d).mean(), np.square(d).mean()) for d in differences], 0)
    return float(absolute), float(squared)


def cepstral_distortion(reference: Samples, made: Samples, rate: int) -> float:
    """In dB, as the mean along the best alignment. It leaves out the level."""
    orders, places = np.arange(1, CEPSTRA + 1), np.arange(CEPSTRAL_BINS) + 0.5
    cosines = np.cos(np.pi / CEPSTRAL_BINS * places[:, None] * orders) * 2 / CEPSTRAL_BINS
    ours, theirs = (
        log_mel(own, rate, 50, 12.5, CEPSTRAL_BINS) @ cosines for own in (reference, made)
    )
    return 10 / math.log(10) * math.sqrt(2) * warped_distance(ours, theirs)


def warped_distance(rows: Matrix, columns: Matrix) -> float:
    """Symmetric dynamic time warping (Sakoe and Chiba, 1978): a diagonal move counts twice."""
    costs = np.r_[0.0, np.full(len(columns), np.inf)]
    for row in rows:
        distances = np.linalg.norm(columns - row, axis=1)
        entering, along = (
            np.minimum(costs[1:] + distances, costs[:-1] + 2 * distances),
            distances.cumsum(),
        )
        costs = np.r_[np.inf, along + np.minimum.accumulate(entering - along)]
    return float(costs[-1] / (len(rows) + len(columns)))


def si_sdr(reference: Samples, made: Samples) -> float:
    """The scale-invariant signal-to-distortion ratio (Le Roux et al., 2019), in dB."""
    truth, estimate = (own - own.mean(dtype=np.float64) for own in (reference, made))
    target = truth * (truth @ estimate) / max(truth @ truth, 1e-30)
    ratio = (target @ target) / max(np.square(estimate - target).sum(), 1e-30)
    return float(np.clip(10 * np.log10(max(ratio, 1e-30)), -LIMIT_DB, LIMIT_DB))


def stoi(reference: Samples, made: Samples, rate: int) -> float:
    """Intelligibility (Taal et al., 2011), up to 1. NaN with less than 0.4 s of speech."""
    import pystoi  # SciPy is slow to load

    if len(reference) < 0.4 * rate:
        return math.nan
    with warnings.catch_warnings(record=True) as too_short:
        warnings.simplefilter("always", RuntimeWarning)
        value = pystoi.stoi(reference, made, rate)
    return math.nan if too_short else float(value)
