"""The significance test for the difference between two systems: a paired bootstrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stapes.scoring.bootstrap import RESAMPLES, Score, Table, resampled_totals


class Difference(NamedTuple):
    """The result of a paired test, with a two-sided p-value."""

    value: float  # the second's score minus the first's
    low: float  # its 95% interval
    high: float
    p: float


def paired_test(
    first: Sequence[Table], second: Sequence[Table], score: Score, resamples: int = RESAMPLES
) -> Difference:
    """Test whether two systems' scores on the same utterances differ by more than chance.

    Both systems get the same bootstrap draws of utterances. The variance that training seeds add is
    estimated from their scores. The result is read against Student's t distribution, since there
    may be few utterances or few seeds.

    Args:
        first: For each seed of the baseline, a table of shape (utterances, counts). A system's
            score is the mean over its seeds.
        second: The same for the other system, with the utterances in the same order.
        score: Computes the metric from a table's column sums.
        resamples: The number of bootstrap draws.
    """
    from scipy import stats

    count, tables = len(first[0]), np.stack([*first, *second], 1)
    signs = np.r_[np.full(len(first), -1 / len(first)), np.full(len(second), 1 / len(second))]
    scores = np.array(list(map(score, tables.sum(0))))
    drawn = np.array([list(map(score, totals)) for totals in resampled_totals(tables, resamples)])
    drawn = scores + (drawn - drawn.mean(0)) * np.sqrt(count / max(count - 1, 1))

    variance, freedom = float((drawn @ signs).var()), max(count - 1.0, 1.0)
    if seed_freedom := len(scores) - 2:
        systems = slice(len(first)), slice(len(first), None)
        # Seeds differ on single utterances too, and the draws have counted that part already.
        between_seeds = sum(
            np.square(scores[seeds] - scores[seeds].mean()).sum() for seeds in systems
        )
        in_draws = sum(
            len(scores[seeds]) * (drawn - scores)[:, seeds].var(1).mean() for seeds in systems
        )
        share = (1 / len(first) + 1 / len(second)) / seed_freedom
        if (extra := (between_seeds - in_draws) * share) > 0:
            freedom = min(
                freedom,
                (variance + extra) ** 2
                / (variance**2 / freedom + (between_seeds * share) ** 2 / seed_freedom),
            )
            variance += extra
    value, standard_error = float(scores @ signs), variance**0.5
    if standard_error < 1e-12:  # all n utterances agree, which has a chance of 2^(1-n)
        return Difference(value, value, value, 1.0 if abs(value) < 1e-12 else 2.0 ** (1 - count))
    margin = float(stats.t.ppf(0.975, freedom)) * standard_error
    return Difference(
        value,
        value - margin,
        value + margin,
        2 * float(stats.t.sf(abs(value) / standard_error, freedom)),
    )
