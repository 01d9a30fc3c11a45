"""Whether two systems differ by more than chance: a paired bootstrap test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stapes.scoring.bootstrap import RESAMPLES, Score, Table, resampled_totals


class Difference(NamedTuple):
    value: float  # the second's score minus the first's
    low: float  # its 95% interval
    high: float
    p: float


def paired_test(
    first: Sequence[Table], second: Sequence[Table], score: Score, resamples: int = RESAMPLES
) -> Difference:
    """Each system has a table for each of its seeds, and its score is their mean.

    Both get the same draw of utterances. What the seeds add to the variance is estimated from their
    scores, and the result is read against Student's distribution, as there may be few of either.
    """
    from scipy import stats

    count, tables = len(first[0]), np.stack([*first, *second], 1)
    signs = np.r_[np.full(len(first), -1 / len(first)), np.full(len(second), 1 / len(second))]
    whole = np.array(list(map(score, tables.sum(0))))
    drawn = np.array([list(map(score, totals)) for totals in resampled_totals(tables, resamples)])
    drawn = whole + (drawn - drawn.mean(0)) * np.sqrt(count / max(count - 1, 1))

    variance, freedom = float((drawn @ signs).var()), max(count - 1.0, 1.0)
    if spare := len(whole) - 2:  # the seeds' degrees of freedom
        groups = slice(len(first)), slice(len(first), None)
        # Seeds differ on single utterances too, and the draws have counted that part already.
        apart = sum(np.square(whole[own] - whole[own].mean()).sum() for own in groups)
        counted = sum(len(whole[own]) * (drawn - whole)[:, own].var(1).mean() for own in groups)
        share = (1 / len(first) + 1 / len(second)) / spare
        if (extra := (apart - counted) * share) > 0:
            freedom = min(
                freedom,
                (variance + extra) ** 2 / (variance**2 / freedom + (apart * share) ** 2 / spare),
            )
            variance += extra
    value, error = float(whole @ signs), variance**0.5
    if error < 1e-12:  # every utterance says the same, which n of them do by a chance of 2^(1-n)
        return Difference(value, value, value, 1.0 if abs(value) < 1e-12 else 2.0 ** (1 - count))
    margin = float(stats.t.ppf(0.975, freedom)) * error
    return Difference(
        value, value - margin, value + margin, 2 * float(stats.t.sf(abs(value) / error, freedom))
    )
