"""Kept checkpoints, and the runs and bundles that are made from them."""

import pytest
import torch
from toy_tasks import (
    CONSTANT,
    Adversarial,
    Killed,
    Regression,
    killed_at,
    logged,
    trainer_for,
    weights_of,
    with_dev_losses,
)

from helpers import stapes
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.io.tensor_files import load_state, load_weights
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import Training
from stapes.training.weights import Start

KEEP = {"checkpoint": {"keep_every": "7steps"}, "log": {"every_steps": 1}}
AT_SEVEN = "parent/checkpoint-step-7.safetensors"


def branch_of(task, folder, carry=("optimizer", "step"), file=AT_SEVEN, **settings):
    warm_start, start = {"path": file, "carry": carry}, Start(branch=folder / file)
    settings = KEEP | settings | {"warm_start": warm_start}
    return trainer_for(task, folder / "branch", start=start, **settings)


def test_checkpoints_are_kept_by_interval_and_by_epoch_and_change_no_weight(tmp_path):
    keep = {"keep_every": "7steps", "keep_epochs": [0, 2]}
    trainer_for(kept := Regression(dropout=0.3), tmp_path, checkpoint=keep).run()
    steps = {file.name: load_state(file)["step"] for file in tmp_path.glob("checkpoint-*")}
    assert steps == {f"checkpoint-step-{step}.safetensors": step for step in (0, 7, 10, 14)}
    trainer_for(plain := Regression(dropout=0.3), tmp_path / "plain").run()
    assert weights_of(kept).equal(weights_of(plain))


@pytest.mark.parametrize("kind", [Regression, Adversarial])
def test_a_branch_with_the_same_settings_ends_as_its_parent_even_if_it_is_killed(tmp_path, kind):
    settings = {"ema": 0.9, "precision": "fp16", "max_loss_scale": 64}
    history = trainer_for(
        parent := kind(dropout=0.3), tmp_path / "parent", **KEEP, **settings
    ).run()
    with pytest.raises(Killed):
        branch_of(killed_at(kind(dropout=0.3), 12), tmp_path, **settings).run()
    own = branch_of(task := kind(dropout=0.3), tmp_path, **settings).run()
    assert weights_of(task).equal(weights_of(parent))
    assert [point.dev for point in own] == [point.dev for point in history]
    assert [point.is_inherited for point in own] == [True, False, False]


def test_moments_follow_their_parameters_into_other_groups(tmp_path):
    trainer_for(parent := Regression(), tmp_path / "parent", **KEEP).run()
    branch_of(task := Regression(), tmp_path, lr_factors={"0.bias": 1 + 1e-9}).run()
    torch.testing.assert_close(weights_of(task), weights_of(parent))


def test_the_inherited_best_score_counts_for_patience_but_is_never_averaged(tmp_path):
    trainer_for(with_dev_losses(Regression(), [1, 9, 9]), tmp_path / "parent", **KEEP).run()
    task, settings = with_dev_losses(Regression(), [3, 2, 0]), {"stop": {"patience": 2}}
    history = branch_of(task, tmp_path, max_epochs=9, keep={"last": 1, "best": 1}, **settings).run()
    assert [point.dev["loss"] for point in history] == [1, 3, 2]
    assert [file.name for file in tmp_path.glob("branch/epoch-*")] == ["epoch-3.safetensors"]


def test_a_branch_may_reset_the_step_and_take_the_saved_rate(tmp_path):
    trainer_for(Regression(), tmp_path / "parent", **KEEP).run()
    trainer = branch_of(Regression(), tmp_path, ("optimizer", "rate"), schedule=CONSTANT)
    assert [point.step for point in trainer.run()] == [5, 10, 15]
    saved = logged(tmp_path / "parent", "train")[6]["lr"]
    assert {entry["lr"] for entry in logged(tmp_path / "branch", "train")} == {saved} != {0.02}
    [moments] = trainer.learner.state_dict()["updater"]["optimizers"]["main"]
    assert moments["0"]["step"] == 7 + 15


def test_a_warm_start_may_keep_only_the_step(tmp_path):
    trainer_for(Regression(), tmp_path / "parent", **KEEP).run()
    trainer = branch_of(task := Regression(), tmp_path, ("step",))
    trainer.run()
    [moments] = trainer.learner.state_dict()["updater"]["optimizers"]["main"]
    assert task.seen[0][0] == 7 and moments["0"]["step"] == 15 - 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file": "parent/epoch-3.safetensors"}, "has only weights"),
        ({"optimizer": {"name": "sgd"}}, "has the state of adamw"),
        ({"max_epochs": 1}, "nothing is left to train. Raise train.max_epochs"),
        ({"task": Adversarial}, "does not fit the model in 0.critic.bias"),
    ],
)
def test_a_checkpoint_that_does_not_suit_is_refused(tmp_path, options, message):
    trainer_for(Regression(), tmp_path / "parent", **KEEP).run()
    with pytest.raises(StapesError, match=message):
        branch_of(options.pop("task", Regression)(), tmp_path, **options).run()


def test_the_commands_bundle_and_branch_from_a_paused_run(
    prepared, tmp_path, worker_in_process, capsys
):
    def train(out, settings):
        return stapes(*prepared.train[1:], "--out", tmp_path / out, "--set", settings)

    keep = "train.checkpoint.keep_epochs=[1]"
    assert train("parent", f"{keep} train.job.epochs=1") == 75
    [kept] = tmp_path.glob("runs/*/checkpoint-step-*")
    assert stapes("average", "--train", kept, "--out", tmp_path / "model") == 0
    weights, ema = (
        Bundle.load(tmp_path / "model").model.state_dict(),
        kept.parent / "epoch-1.safetensors",
    )
    torch.testing.assert_close(dict(weights), load_weights(ema), rtol=0, atol=0)

    assert train("parent", "") == 0  # keeping is no part of what identifies the run
    assert (
        train("branch", f"train.warm_start.path={kept} train.warm_start.carry=[optimizer,step]")
        == 0
    )
    parent, branch = (Training.load(tmp_path / name) for name in ("parent", "branch"))
    assert (
        branch.weights_checksums["epoch-2.safetensors"]
        == parent.weights_checksums["epoch-2.safetensors"]
    )
    assert len(list(tmp_path.glob("runs/*/run.json"))) == 2
    assert stapes("average", "--train", tmp_path / "branch", "--out", tmp_path / "second") == 0

    swapped = Vocabulary.load(prepared.vocab)
    swapped.tokens[-2:] = swapped.tokens[:-3:-1]
    swapped.save(kept.parent / "inputs")
    assert train("refused", f"train.warm_start.path={kept} train.warm_start.carry=[optimizer]") == 1
    assert "was trained with another vocabulary" in capsys.readouterr().err


def test_a_carried_rate_does_not_decay_again_for_what_has_passed(tmp_path):
    schedule = {"name": "plateau", "warmup": 0, "factor": 0.5}
    parent = with_dev_losses(Regression(), [1, 2, 3])
    trainer_for(parent, tmp_path / "parent", schedule=schedule, **KEEP).run()
    late, carry = "parent/checkpoint-step-14.safetensors", ("step", "rate")
    branch_of(Regression(), tmp_path, carry, late, schedule=schedule).run()
    assert [entry["lr"] for entry in logged(tmp_path / "branch", "train")] == [0.01]
    with pytest.raises(ValueError, match=r"Set train\.schedule\.delay to that step"):
        branch_of(Regression(), tmp_path, carry)
