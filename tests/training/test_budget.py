"""`train.minutes`. The clock here moves only by what the work is said to cost."""

import itertools
import time
from types import SimpleNamespace

import pytest
import torch
from toy_tasks import Adversarial, Normalised, Recurrent, Regression, trainer_for, weights_of

from helpers import stapes
from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.training import budget, loop
from stapes.training.checkpoints import Checkpoint
from stapes.training.learner import Learner
from stapes.training.loop import Trainer
from stapes.training.run_folder import Training


@pytest.fixture
def clock(monkeypatch):
    """A step takes 1 s, a dev batch 2 s, and a checkpoint 0.5 s."""
    clock = SimpleNamespace(now=0.0)

    def costing(owner, name, seconds):
        def costly(*arguments):
            clock.now += seconds
            return work(*arguments)

        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, costly)

    costing(Learner, "take_step", 1)
    costing(Regression, "validate", 2)
    costing(Checkpoint, "save", 0.5)
    for module in (budget, loop):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"validation": {"every": "2steps"}},
        {"validation": {"every": 0}, "checkpoint": {"every_steps": 1}},
    ],
)
def test_a_run_uses_most_of_its_time_and_no_more(clock, settings, tmp_path):
    trainer = trainer_for(Regression(), tmp_path, minutes=4, **settings)
    trainer.set_length(steps := trainer.steps_until(240))
    assert trainer.run()[-1].step == steps and 0.8 * 240 < clock.now <= 240


@pytest.mark.parametrize("kind", [Adversarial, Normalised, Recurrent])
def test_the_trial_leaves_no_trace(kind, tmp_path):
    settings = {"ema": 0.9, "precision": "fp16" if kind is Normalised else "fp32"}
    (plain := trainer_for(usual := kind(), tmp_path / "usual", max_steps=7, **settings)).run()
    trainer = trainer_for(task := kind(), tmp_path / "tried", minutes=1, **settings)
    trainer.steps_until(time.monotonic())
    assert not list(trainer.folder.iterdir())
    trainer.set_length(7)
    trainer.run()
    assert weights_of(task).equal(weights_of(usual))
    averages = (own.learner.average.averages for own in (trainer, plain))
    assert all(map(torch.equal, *averages))


def test_the_planned_steps_are_recorded_kept_on_resuming_and_can_be_asked_for(
    prepared, tmp_path, monkeypatch, capsys, worker_in_process
):
    def train(name, settings):
        where = f"--runs={tmp_path / name / 'runs'}", f"--out={tmp_path / name / 'train'}"
        common = "train.rehearse=false batch.utterances=4 train.freeze_for.encoder=0.3"
        return stapes(*prepared.train[1:], *where, f"--set={common} {settings}")

    def weights(name):
        training = Training.load(tmp_path / name / "train")
        return (training.folder / training.history[-1].weights_file).read_bytes()

    assert train("none", "train.minutes=1e-6") == 1
    assert "leaves no time for a step" in capsys.readouterr().err

    plans, plan = itertools.count(9), Trainer.steps_until  # as on a machine that gets faster
    monkeypatch.setattr(Trainer, "steps_until", lambda self, _: plan(self, 0) + next(plans))
    late = "train.minutes=5 train.best_from_epoch=9"
    assert train("budget", f"{late} train.job.epochs=1") == 75
    assert "train.best_from_epoch does nothing: the run ends with step 9" in capsys.readouterr().err
    assert train("budget", late) == 0
    assert "train.minutes=5 comes to train.max_steps=9" in capsys.readouterr().err
    assert Training.load(tmp_path / "budget/train").record["resolved"]["train.max_steps"] == 9
    assert train("steps", "train.max_steps=9") == 0
    assert weights("budget") == weights("steps")


@pytest.mark.parametrize("other", ["max_steps", "extra.epochs"])
def test_it_is_the_only_length(other):
    with pytest.raises(StapesError, match=r"train\.minutes.*not both"):
        load_recipe("rnnt", f"train.minutes=5 train.{other}=2")
