"""Runs of 10 epochs with 100 steps each, against the published formulas and torch's schedulers."""

import math

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from stapes.training.config import TrainSettings
from stapes.training.optim.schedule import Plateau, Position, Schedule

STEPS = np.arange(1, 1001)
EPOCHS = (STEPS - 1) // 100 + 1


def rates(schedule, metrics=(), steps=STEPS, **train):
    settings = TrainSettings(**{"lr": 2, "max_epochs": 10, "schedule": schedule} | train)
    positions = [Position(s, (s - 1) // 100 + 1, (s - 0.5) / 100) for s in steps.tolist()]
    schedule, plateaus = Schedule(settings, 100, 8), [Plateau()]
    for epoch in range(1, positions[-1].epoch):
        score = metrics[epoch - 1] if metrics else 0
        plateaus.append(schedule.after_validation(plateaus[-1], epoch, score))
    return np.array([schedule.rate(p, plateaus[p.epoch - 1].decays) for p in positions])


def torch_rates(make, count, metrics=None):
    scheduler = make(optimizer := torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2))
    lrs = []
    for index in range(count):
        lrs.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*([metrics[index]] if metrics else []))
    return lrs


@pytest.mark.parametrize(
    ("decay", "shape"),
    [
        ({"name": "exponential", "factor": 0.3}, 0.3 ** (EPOCHS - 2.0 - 3)),
        ({"power": 2}, ((1000 - STEPS) / 500) ** 2),
    ],
)
def test_warm_up_hold_and_decay_are_jaspers_to_within_a_step(decay, shape):
    factor = np.select([STEPS < 200, STEPS <= 500], [(STEPS + 1) / 201, 1], shape)
    expected = np.where(STEPS < 200, 2 * factor, np.maximum(2 * factor, 0.05))
    actual = rates({"warmup": "2epochs", "hold": "3 epochs", "min_lr": 0.05} | decay)
    np.testing.assert_allclose(actual[:200], expected[:200], atol=2 * 1.5 / 200)
    np.testing.assert_allclose(actual[200:], expected[200:], atol=2 / 500)


@pytest.mark.parametrize(("lr_batches", "lr_epochs"), [("300steps", "3.5epochs"), (0.3, 0.35)])
def test_eden(lr_batches, lr_epochs):
    decay = (1 + (STEPS / 300) ** 2) ** -0.25 * (1 + ((STEPS - 0.5) / 100 / 3.5) ** 2) ** -0.25
    warmup = np.minimum(0.1 + 0.9 * STEPS / 500, 1)
    eden = {"name": "eden", "warmup": "500steps", "start_lr": 0.2}
    found = rates(eden | {"lr_batches": lr_batches, "lr_epochs": lr_epochs})
    np.testing.assert_allclose(found, 2 * warmup * decay)


def test_warmup_lr_and_noam():
    shape = np.minimum(STEPS**-0.5, STEPS * 250**-1.5)
    actual = rates({"name": "inverse_sqrt", "warmup": "250steps"})
    np.testing.assert_allclose(actual, 2 * 250**0.5 * shape)
    actual = rates({"name": "noam", "warmup": "250steps", "width": 512})
    np.testing.assert_allclose(actual, 2 * 512**-0.5 * shape)


def test_cosine_is_torchs_at_each_steps_midpoint():
    halves = torch_rates(lambda o: lr_scheduler.CosineAnnealingLR(o, 2000, 0.1), 2000)
    np.testing.assert_allclose(rates({"name": "cosine", "warmup": 0, "min_lr": 0.1}), halves[1::2])


def test_settling_is_a_exp_plus_c():
    a, b, c = 1.5, 120, 0.5
    decay = a * np.exp(-(STEPS - 300) / b) + c
    expected = np.select([STEPS < 50, STEPS < 300], [0.1 + 1.9 * STEPS / 50, a + c], decay)
    spans = {"warmup": "50steps", "hold": "250steps", "time_constant": f"{b}steps"}
    actual = rates({"name": "settling", "start_lr": 0.1, "min_lr": c} | spans)
    np.testing.assert_allclose(actual, expected)


def test_a_decay_for_each_epoch_from_a_given_one():
    actual = rates({"name": "exponential", "factor": 0.85, "warmup": 0, "hold": "4epochs"})
    np.testing.assert_allclose(actual, 2 * 0.85 ** np.maximum(EPOCHS - 4, 0))


@pytest.mark.parametrize(
    ("patience", "cooldown", "threshold", "mode"),
    [
        *((0, 0, 0, "relative"), (2, 0, 0, "relative"), (1, 2, 0, "relative")),
        *((3, 0, 0.3, "relative"), (3, 0, 0.8, "absolute")),
    ],
)
def test_plateau_is_torchs(patience, cooldown, threshold, mode):
    metrics = (9 + np.random.default_rng(0).normal(size=40) - np.arange(40) / 15).tolist()
    metrics[7] = math.nan
    options = {"factor": 0.7, "patience": patience, "cooldown": cooldown, "min_lr": 0.01}
    options["threshold"] = threshold
    expected = torch_rates(
        lambda o: lr_scheduler.ReduceLROnPlateau(o, threshold_mode=mode[:3], **options), 40, metrics
    )
    schedule = {"name": "plateau", "warmup": 0, "threshold_mode": mode} | options
    actual = rates(schedule, metrics, np.arange(1, 4000, 100), max_epochs=40)
    np.testing.assert_allclose(actual, expected)
    assert expected[-1] < 1


@pytest.mark.parametrize("delay", ["300steps", "3epochs", 0.3])
def test_the_warm_up_can_begin_later(delay):
    actual = rates({"delay": delay, "warmup": "200steps", "start_lr": 0.2})
    expected = np.interp(STEPS, [300, 500, 1000], [0.2, 2, 0])
    np.testing.assert_allclose(actual, expected, atol=2 / 500)


def test_the_switch_to_sgd_halves_the_base_rate_each_epoch():
    actual = rates({}, sgd={"from_epoch": 8})
    np.testing.assert_allclose(actual, np.where(EPOCHS < 8, rates({}), 2 * 0.5 ** (EPOCHS - 8.0)))


def test_extra_epochs_repeat_a_decay_that_has_ended_and_continue_any_other():
    extra = {"max_epochs": 6, "extra": {"epochs": 4, "lr_factor": 0.25}}
    actual = rates({}, **extra)
    np.testing.assert_array_equal(actual[:600], rates({}, steps=STEPS[:600], max_epochs=6))
    np.testing.assert_allclose(actual[600:], 0.5 * (1 - (STEPS[:400] - 0.5) / 400))
    endless = {"name": "inverse_sqrt", "warmup": "50steps"}
    np.testing.assert_allclose(rates(endless, **extra)[600:], 0.25 * rates(endless)[600:])
