"""Resampling utterances, for intervals and tests. Every draw is seeded."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000

Table = NDArray[np.float64]  # (utterances, counts)
Score = Callable[[Table], float]  # of the counts' sums


def bootstrap_interval(errors: Sequence[int], words: Sequence[int]) -> tuple[float, float]:
    """The 95% interval of the rate, resampling utterances (Bisani and Ney, 2004). Seeded."""
    # Utterances with equal counts are interchangeable, so only how many of each kind are drawn
    # matters. That keeps the cost flat however large the set is.
    kinds, sizes = zip(*sorted(Counter(zip(errors, words, strict=True)).items()), strict=True)
    shares = np.array(sizes) / len(errors)
    totals = np.random.default_rng(0).multinomial(len(errors), shares, RESAMPLES) @ np.array(kinds)
    rates = np.sort(100 * totals[:, 0] / np.maximum(totals[:, 1], 1))
    # As np.percentile, which would load numpy.ma: that takes longer than scoring a short set.
    low, high = np.interp([0.025, 0.975], np.linspace(0, 1, RESAMPLES), rates)
    return float(low), float(high)


def resampled_totals(table: NDArray[Any], resamples: int = RESAMPLES) -> NDArray[Any]:
    """The sums of a table's columns, for each of many seeded draws of its rows."""
    rng, count = np.random.default_rng(0), len(table)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(resamples)
    )
    return np.array([np.tensordot(times, table, 1) for times in draws])
