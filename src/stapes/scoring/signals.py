"""Distances between two mono waveforms: log-mel error, MCD, SI-SDR and STOI."""

import math
import warnings
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stapes.audio.mel_scale import FLOOR, slaney_filters
from stapes.audio.reading import Samples

WINDOWS_MS, BINS = (12.5, 25, 50), 160  # the window lengths and mel bins of `mel_errors`
CEPSTRA, CEPSTRAL_BINS = 13, 40  # the coefficients and mel bins of the MCD
LIMIT_DB = 80  # the SI-SDR is clipped to plus or minus this

Matrix = NDArray[np.floating]
_filters = cache(slaney_filters)


def log_mel(samples: Samples, rate: int, window_ms: float, hop_ms: float, bins: int) -> Matrix:
    """Return a log-mel spectrogram of shape (frames, bins).

    The FFT spans 100 ms or more, so that even the narrowest mel filter covers a frequency bin.
    """
    window, hop, fft_size = (
        round(rate * window_ms / 1000),
        round(rate * hop_ms / 1000),
        1 << (rate // 10).bit_length(),
    )
    padded = np.pad(samples, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    magnitudes = np.abs(
        np.fft.rfft(frames * np.hanning(window + 1)[:-1].astype(np.float32), fft_size)
    )
    return np.log(np.maximum(magnitudes @ _filters(rate, fft_size, bins, 0, rate / 2), FLOOR))


def mel_errors(reference: Samples, generated: Samples, rate: int) -> tuple[float, float]:
    """Return the MAE and the MSE between two waveforms' log-mel spectrograms.

    The waveforms have the same length, and `rate` samples a second. Each error is the mean over
    three window lengths.
    """
    differences = [
        log_mel(generated, rate, ms, ms / 4, BINS) - log_mel(reference, rate, ms, ms / 4, BINS)
        for ms in WINDOWS_MS
    ]
    absolute, squared = np.mean([(np.abs(d).mean(), np.square(d).mean()) for d in differences], 0)
    return float(absolute), float(squared)


def cepstral_distortion(reference: Samples, generated: Samples, rate: int) -> float:
    """Return the mel-cepstral distortion (MCD) in dB, averaged along the best DTW alignment.

    It leaves out c0, so the level does not count.
    """
    orders, bin_centres = np.arange(1, CEPSTRA + 1), np.arange(CEPSTRAL_BINS) + 0.5
    cosines = np.cos(np.pi / CEPSTRAL_BINS * bin_centres[:, None] * orders) * 2 / CEPSTRAL_BINS
    reference_cepstra, generated_cepstra = (
        log_mel(samples, rate, 50, 12.5, CEPSTRAL_BINS) @ cosines
        for samples in (reference, generated)
    )
    return 10 / math.log(10) * math.sqrt(2) * warped_distance(reference_cepstra, generated_cepstra)


def warped_distance(rows: Matrix, columns: Matrix) -> float:
    """Return the mean Euclidean distance along the best DTW path between two (frames, dims) arrays.

    It is symmetric dynamic time warping (Sakoe and Chiba, 1978): a diagonal move counts twice.
    """
    costs = np.r_[0.0, np.full(len(columns), np.inf)]
    for row in rows:
        distances = np.linalg.norm(columns - row, axis=1)
        entering, along = (
            np.minimum(costs[1:] + distances, costs[:-1] + 2 * distances),
            distances.cumsum(),
        )
        costs = np.r_[np.inf, along + np.minimum.accumulate(entering - along)]
    return float(costs[-1] / (len(rows) + len(columns)))


def si_sdr(reference: Samples, generated: Samples) -> float:
    """The scale-invariant signal-to-distortion ratio (Le Roux et al., 2019), in dB."""
    truth, estimate = (
        samples - samples.mean(dtype=np.float64) for samples in (reference, generated)
    )
    target = truth * (truth @ estimate) / max(truth @ truth, 1e-30)
    ratio = (target @ target) / max(np.square(estimate - target).sum(), 1e-30)
    return float(np.clip(10 * np.log10(max(ratio, 1e-30)), -LIMIT_DB, LIMIT_DB))


def stoi(reference: Samples, generated: Samples, rate: int) -> float:
    """Return the short-time objective intelligibility (Taal et al., 2011), which is at most 1.

    It is NaN with less than 0.4 s of speech.
    """
    import pystoi  # SciPy is slow to load

    if len(reference) < 0.4 * rate:
        return math.nan
    with warnings.catch_warnings(record=True) as too_short:
        warnings.simplefilter("always", RuntimeWarning)
        value = pystoi.stoi(reference, generated, rate)
    return math.nan if too_short else float(value)
