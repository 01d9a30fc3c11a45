"""Bootstrap resampling of utterances, for confidence intervals and tests. Every draw is seeded."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000

Table = NDArray[np.float64]  # (utterances, counts)
Score = Callable[[Table], float]  # computes a metric from a table's column sums


def bootstrap_interval(errors: Sequence[int], words: Sequence[int]) -> tuple[float, float]:
    """Return the 95% bootstrap interval of an error rate, in percent (Bisani and Ney, 2004).

    Args:
        errors: The number of errors in each utterance.
        words: The number of reference words, or other units, in each utterance.
    """
    # Utterances with equal counts are interchangeable, so only how many of each kind are drawn
    # matters. That keeps the cost flat however large the set is.
    kinds, sizes = zip(*sorted(Counter(zip(errors, words, strict=True)).items()), strict=True)
    shares = np.array(sizes) / len(errors)
    totals = np.random.default_rng(0).multinomial(len(errors), shares, RESAMPLES) @ np.array(kinds)
    rates = np.sort(100 * totals[:, 0] / np.maximum(totals[:, 1], 1))
    # The same as np.percentile, whose import of numpy.ma takes longer than scoring a small set.
    low, high = np.interp([0.025, 0.975], np.linspace(0, 1, RESAMPLES), rates)
    return float(low), float(high)


def resampled_totals(table: Table, resamples: int = RESAMPLES) -> Table:
    """Draw a table's rows with replacement, many times, and sum each draw.

    A table of shape (utterances, ...) gives an array of shape (resamples, ...).
    """
    rng, count = np.random.default_rng(0), len(table)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(resamples)
    )
    return np.array([np.tensordot(times, table, 1) for times in draws])
