import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from reference_losses import Problem

from stapes.losses.pruned import (
    choose_band,
    ctc_guided_loss,
    pruned_transducer_loss,
    simple_alignments,
)
from stapes.losses.transducer import transducer_loss

sizes = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5)), min_size=1, max_size=3)


def pruned(problem, band, language=0.25, acoustic=0.0):
    inputs = problem.encoded, problem.predicted, problem.acoustic, problem.language
    joiner = problem.joiner(skip_below=0)
    return pruned_transducer_loss(
        joiner, *inputs, problem.lattices, band, language, acoustic, blank_id=problem.blank_id
    )


def band_of(problem, band, language=0.25, acoustic=0.0):
    simple = simple_alignments(
        problem.acoustic, problem.language, problem.lattices, language, acoustic, problem.blank_id
    )
    return choose_band(simple, problem.lattices, band)


def smoothed_scores(problem, language_share, acoustic_share):
    """Equation 11 of the paper, on the whole (B, T, U + 1, V) tensor."""
    acoustic, language = problem.acoustic.double()[:, :, None], problem.language.double()[:, None]
    prior = torch.stack(
        [
            language[b, 0, : count + 1].softmax(-1).mean(0)
            for b, (_, count) in enumerate(problem.sizes)
        ]
    )
    return (
        (1 - language_share - acoustic_share) * (acoustic + language).log_softmax(-1)
        + language_share * language.log_softmax(-1)
        + acoustic_share * (acoustic + prior.log()[:, None, None]).log_softmax(-1)
    )


@given(sizes, st.booleans(), st.integers(2, 4), st.sampled_from([(0, 0), (0.25, 0), (0.2, 0.1)]))
@example([(3, 0)], False, 2, (0.25, 0))
@example([(1, 5), (2, 5), (5, 1)], False, 2, (0.2, 0.1))
def test_both_parts_equal_sums_over_listed_alignments(sizes, monotonic, band, smoothing):
    if monotonic:
        sizes = [(max(frames, count), count) for frames, count in sizes]
    problem = Problem(sizes, monotonic)
    found = pruned(problem, band, *smoothing)
    problem.assert_same(
        found.simple, problem.brute_force(smoothed_scores(problem, *smoothing)), 1e-10
    )
    problem.assert_same(
        found.pruned, problem.brute_force(allowed=band_of(problem, band, *smoothing)), 1e-10
    )


@pytest.mark.parametrize("blank_id", [1, 3])
@pytest.mark.parametrize("monotonic", [False, True])
def test_any_token_may_be_the_blank(blank_id, monotonic):
    problem = Problem([(5, 4), (4, 2), (2, 0)], monotonic, blank_id=blank_id)
    problem.lattices.targets[:2, 1] = 0  # a label like any other
    found, allowed = pruned(problem, 2, 0.2, 0.1), band_of(problem, 2, 0.2, 0.1)
    simple = problem.brute_force(smoothed_scores(problem, 0.2, 0.1))
    problem.assert_same(found.simple, simple, 1e-10)
    problem.assert_same(found.pruned, problem.brute_force(allowed=allowed), 1e-10)


@pytest.mark.parametrize("monotonic", [False, True])
def test_a_band_as_wide_as_the_lattice_gives_the_exact_loss(monotonic):
    problem = Problem([(30, 9), (12, 11), (7, 0)], monotonic)
    joiner = problem.joiner(skip_below=0)
    exact = transducer_loss(joiner, problem.encoded, problem.predicted, problem.lattices)
    problem.assert_same(pruned(problem, band=12).pruned, exact, 1e-12)
    assert pruned(problem, band=2).pruned[0] > exact[0] + 0.1


@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(0, 60)), min_size=1, max_size=4),
    st.integers(2, 6),
)
def test_the_band_is_narrow_and_always_holds_an_alignment(sizes, band):
    problem = Problem(sizes)
    assert pruned(problem, band).pruned.max() < 1e4
    for (frames, count), mask in zip(sizes, band_of(problem, band), strict=True):
        assert mask.sum(1).max() <= max(band, -(-count // frames) + 1)


def test_the_band_follows_the_simple_joiners_alignment():
    problem = Problem([(40, 8)], vocabulary=9)
    problem.lattices.targets[0] = torch.arange(1, 9)
    times = [1, 2, 3, 4, 5, 30, 31, 38]  # far from the diagonal
    with torch.no_grad():
        problem.language.zero_()
        problem.acoustic.zero_()[0, :, 0] = 10
        problem.acoustic[0, times, range(1, 9)] = 10
    mask = band_of(problem, 2)[0]
    assert all(mask[t, u] and mask[t, u + 1] for u, t in enumerate(times))


def test_mixed_precision_stays_near_float64():
    problem = Problem([(5, 3), (2, 4), (4, 0)], activation="tanh", dtype=torch.float32, width=32)
    with torch.autocast("cpu", torch.bfloat16):
        found, allowed = pruned(problem, 3), band_of(problem, 3)
    problem.assert_same(found.simple, problem.brute_force(smoothed_scores(problem, 0.25, 0)), 1e-5)
    problem.assert_same(found.pruned, problem.brute_force(allowed=allowed), 3e-2)


def guided(problem, ctc_log_probs, band):
    inputs = problem.encoded, problem.predicted, ctc_log_probs
    return ctc_guided_loss(problem.joiner(skip_below=0), *inputs, problem.lattices, band)


@given(sizes)
def test_a_ctc_guided_band_that_holds_everything_gives_the_exact_loss(sizes):
    problem = Problem([(max(frames, count), count) for frames, count in sizes], True)
    found = guided(problem, problem.acoustic.log_softmax(-1), band=6)
    problem.assert_same(found, problem.brute_force(), 1e-10)


def test_a_narrow_ctc_guided_band_holds_ctcs_alignment_even_if_that_repeats_tokens(monkeypatch):
    problem, bands = Problem([(12, 4)], True), []
    labels, frames = problem.lattices.targets[0, :4].tolist(), [0, 2, 9, 11]
    path = torch.zeros(12, dtype=torch.long)
    path[frames] = torch.tensor(labels)
    path[3:8] = labels[1]
    certain = (30.0 * torch.eye(problem.acoustic.size(2))[path][None]).log_softmax(-1)
    monkeypatch.setattr(
        "stapes.losses.pruned.choose_band",
        lambda *given: bands.append(choose_band(*given)) or bands[0],
    )
    found = guided(problem, certain, band=2)
    problem.assert_same(found, problem.brute_force(allowed=bands[0]), 1e-10)
    assert all(bands[0][0, frame - column, column] for column, frame in enumerate(frames))
    assert (bands[0].sum(2) <= 2).all()
