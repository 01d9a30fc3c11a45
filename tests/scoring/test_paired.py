import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import rejections
from stapes.scoring.paired import paired_test


def mean(sums):
    return sums[0] / sums[1]


def test_with_no_true_difference_it_rejects_about_one_time_in_twenty():
    assert 0.03 <= rejections(1000, 130, resamples=100) <= 0.075


def test_seeds_that_scatter_are_not_taken_for_a_gain():
    assert rejections(250, 1000, seeds=3, spread=0.2, resamples=40) < 0.1
    assert rejections(40, 1000, seeds=1, spread=0.2, resamples=40) > 0.25  # one seed cannot tell


def test_it_finds_a_true_gain():
    assert rejections(40, 1000, factor=0.75, resamples=100) > 0.9


def test_for_a_plain_mean_it_is_the_paired_t_test():
    first, noise = np.random.default_rng(0).normal(size=(2, 25))
    second = first + 0.2 * noise + 0.08
    found = paired_test(
        *([np.column_stack([own, np.ones(25)])] for own in (first, second)), mean, 20000
    )
    theirs = stats.ttest_rel(second, first)
    assert found.p == pytest.approx(theirs.pvalue, rel=0.1)
    assert (found.low, found.high) == pytest.approx(theirs.confidence_interval(), abs=0.002)


def test_equal_systems_do_not_differ_and_one_utterance_proves_nothing():
    table = np.array([[1.0, 5], [0, 3]])
    assert paired_test([table], [table], mean) == (0, 0, 0, 1)
    assert paired_test([table[:1]], [table[1:]], mean).p == 1
