"""Zipformer's regularisers, against autograd on their published penalties."""

import math

import pytest
import torch

from stapes.config.spans import RunLength
from stapes.nn.encoders.config import ZipformerSettings
from stapes.nn.regularisers import (
    Balancer,
    Clock,
    ScaleGradient,
    SharedDropout,
    Skip,
    SoftLimit,
    Whitener,
)

ALL = ("whitener", "balancer", "skipping")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients_through(layer, inputs, gradient, passes=400):
    """The gradient of the passes on which it acts, and their share."""
    inputs, changed = inputs.clone().requires_grad_(), []
    for _ in range(passes):
        outputs = layer(inputs)
        assert outputs.equal(inputs)
        [found] = torch.autograd.grad(outputs, inputs, gradient)
        changed += [] if found.equal(gradient) else [found]
    return changed[0] if changed else gradient, len(changed) / passes


@pytest.mark.parametrize("groups", [1, 2])
def test_the_whitener_adds_its_measures_gradient_only_above_its_limit(groups):
    inputs = torch.randn(3, 20, 8) @ torch.randn(8, 8) + 5
    gradient, x = torch.randn(3, 20, 8), inputs.flatten(0, 1).requires_grad_()
    covariance = torch.block_diag(*(part.T.cov() for part in x.chunk(groups, 1)))
    measure = 8 * (covariance @ covariance).trace() / covariance.trace() ** 2
    push = torch.autograd.grad(measure, x)[0].view_as(inputs)

    whitener = Whitener(clock := Clock(ALL, 9000), (measure.item() - 1, measure.item() + 1), groups)
    found, share = gradients_through(whitener, inputs, gradient)
    expected = 0.01 * push * gradient.norm() / push.norm()
    torch.testing.assert_close(found - gradient, expected, atol=1e-5, rtol=0)
    assert share == pytest.approx(0.25, abs=0.06)
    clock.step = 11_000
    assert gradients_through(whitener, inputs, gradient, 40)[1] == 0


@pytest.mark.parametrize(("step", "chance"), [(0, 0.5), (8000, 0.125)])
def test_the_balancer_pushes_only_the_channels_that_are_out_of_bounds(step, chance):
    means, deviations = torch.tensor([[0, 3, -2, 0, 0, -9, 0.2], [1, 1, 1, 0.05, 9, 4, 0.05]])
    inputs, gradient = means + deviations * torch.randn(4, 200, 7), torch.randn(4, 200, 7)
    x = inputs.flatten(0, 1).requires_grad_()
    ratio, log_rms = x.mean(0) / x.std(0, correction=0), x.square().mean(0).log() / 2
    bounded = ratio.clamp(*(0.814 * math.atanh(2 * p - 1) for p in (0.3, 0.6)))
    bounded_rms = log_rms.clamp(*(math.log(1.253 * m) for m in (0.5, 4)))
    penalty = (ratio - bounded).abs() + (log_rms - bounded_rms).abs()
    [push] = torch.autograd.grad(penalty.sum(), x)
    push = (push / push.square().mean(0).sqrt().clamp_min(1e-20)).view_as(inputs)

    balancer = Balancer(Clock(ALL, step), positive=(0.3, 0.6), magnitude=(0.5, 4))
    found, share = gradients_through(balancer, inputs, gradient)
    torch.testing.assert_close(found - gradient, 0.04 * gradient.abs() * push, atol=1e-4, rtol=0)
    assert (found != gradient).any(1).any(0).tolist() == [False, *[True] * 6]
    assert share == pytest.approx(chance, abs=0.06)


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_constant_channels_get_a_finite_gradient(value):
    for layer in (Whitener(Clock(ALL), (1, 1)), Balancer(Clock(ALL), (0.3, 1), (0.75, 5))):
        assert layer.adjusted(torch.full([1, 5, 4], value), torch.ones(1, 5, 4)).isfinite().all()


def test_a_soft_limit_negates_what_pushes_further_out():
    limit = SoftLimit(Clock(ALL, 5), [(0, 0.4), (10, 0)], 1)
    values, gradient = torch.tensor([[0.1, 0.1, 0.3, 0.3, 2, 2], [1, -1, 1, -1, 1, -1]])
    found, share = gradients_through(limit, values, gradient)
    assert found.tolist() == [-1, -1, 1, -1, 1, 1] and share == pytest.approx(0.6, abs=0.06)


def test_a_gradient_is_scaled_on_every_pass():
    found, share = gradients_through(ScaleGradient(Clock(()), 0.25), *torch.ones(2, 3), passes=9)
    assert found.tolist() == [0.25] * 3 and share == 1


@pytest.mark.parametrize(
    ("step", "skipped", "dropped"), [(0, 0.2, 0.3), (4000, 0.05, 0.26), (30_000, 0, 0.1)]
)
def test_skipping_and_dropout_follow_their_schedules(step, skipped, dropped):
    ones, clock = torch.ones(5000, 2, 3), Clock(ALL, step)
    kept = Skip(clock)(ones)
    assert kept.equal(kept[:, :1, :1].expand_as(ones))
    assert 1 - kept.mean() == pytest.approx(skipped, abs=0.015)
    kept = SharedDropout(clock, 0.1)(ones)
    assert kept[:, 0].equal(kept[:, 1]) and kept.mean() == pytest.approx(1, abs=0.02)
    assert (kept == 0).float().mean() == pytest.approx(dropped, abs=0.015)


def test_none_acts_in_evaluation_or_unless_it_is_listed():
    inputs, gradient = torch.randn(40, 5, 1).repeat(1, 1, 8), torch.randn(40, 5, 8)
    for clock, training in ((Clock(()), True), (Clock(ALL), False)):
        for layer in (Whitener(clock, (2, 2)), Balancer(clock, (0.3, 1), (3, 5)), Skip(clock)):
            assert gradients_through(layer.train(training), inputs, gradient, 30)[1] == 0


@pytest.mark.parametrize("settle", [0.2, "40steps", "2epochs"])
def test_the_schedules_are_stretched_to_settle_when_asked(settle):
    with torch.device("meta"):
        encoder = ZipformerSettings(layers=[1], settle=settle).build(80)
    encoder.move_to(20, RunLength(10, 20))
    assert encoder.stacks[0].blocks[0].whiten.clock.step == 10_000
