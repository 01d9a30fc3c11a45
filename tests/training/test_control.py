import pytest
from toy_tasks import (
    CONSTANT,
    Adversarial,
    Killed,
    Regression,
    before_step,
    killed_at,
    logged,
    trainer_for,
    weights_of,
    with_dev_losses,
)

from stapes.io.console import start_logging
from stapes.io.files import read_json_lines, write_text
from stapes.io.tensor_files import load_state
from stapes.training.interrupts import Paused

SETTINGS = {"schedule": CONSTANT, "log": {"every_steps": 1}}


def steered(folder, edits, task=None):
    """`edits[n]` is saved during the step after n, so it counts from the next."""
    file = folder / "control.yaml"
    return before_step(
        task or Regression(), {n: lambda t=t: write_text(file, t) for n, t in edits.items()}
    )


def test_the_form_that_a_run_writes_can_be_filled_in(tmp_path):
    def fill_in():
        form = (tmp_path / "control.yaml").read_text()
        write_text(tmp_path / "control.yaml", form.replace("\nlr: \n", "\nlr: 1e-3\n"))

    trainer_for(before_step(Regression(), {2: fill_in}), tmp_path, **SETTINGS).run()
    assert [entry["lr"] for entry in logged(tmp_path, "train")] == [0.02] * 3 + [1e-3] * 12
    assert read_json_lines(tmp_path / "changes.jsonl") == [{"step": 3, "values": {"lr": 1e-3}}]
    assert [(entry["step"], entry["lr"]) for entry in logged(tmp_path, "control")] == [(3, 1e-3)]


@pytest.mark.parametrize("change", ["clip_norm: 1e-30", "clip_value: 1e-30"])
def test_clipping_can_change(tmp_path, change):
    task, frozen = steered(tmp_path, {2: change}), []
    before_step(task, {3: lambda: frozen.append(weights_of(task))})
    trainer_for(task, tmp_path, optimizer={"name": "sgd", "momentum": 0, "weight_decay": 0}).run()
    assert weights_of(task).equal(frozen[0]) and not frozen[0].equal(weights_of(Regression()))


@pytest.mark.parametrize(
    ("edit", "saved"),
    [("checkpoint: 1", 6), ("checkpoint_every_steps: 4", 8), ("checkpoint_every_minutes: 1e-9", 9)],
)
def test_checkpoints_and_intervals_can_be_asked_for(tmp_path, edit, saved):
    task = killed_at(steered(tmp_path, {5: f"{edit}\nlog_every_steps: 4"}), 9)
    with pytest.raises(Killed):
        trainer_for(task, tmp_path, **SETTINGS).run()
    assert load_state(tmp_path / "checkpoint.safetensors")["step"] == saved
    assert [entry["step"] for entry in logged(tmp_path, "train")] == [1, 2, 3, 4, 5, 6, 8]


def test_changes_are_replayed_at_their_steps_after_a_kill(tmp_path):
    edits = {5: "lr: 0.1", 7: "lr: 0.005\nclip_norm: 0.1"}
    trainer_for(whole := steered(tmp_path / "whole", edits), tmp_path / "whole", **SETTINGS).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(steered(tmp_path, edits), 9), tmp_path, **SETTINGS).run()
    trainer_for(resumed := Regression(), tmp_path, **SETTINGS).run()
    assert resumed.seen[0][0] == 5 and weights_of(resumed).equal(weights_of(whole))
    assert [entry["lr"] for entry in logged(tmp_path, "train")[5:9]] == [0.02, 0.1, 0.1, 0.005]
    assert [entry["step"] for entry in logged(tmp_path, "control")] == [6, 8]


def test_stop_holds_until_it_is_taken_back_and_finish_ends_with_the_epoch(tmp_path):
    for task in (steered(tmp_path, {6: "stop: true"}), Regression()):
        with pytest.raises(Paused, match="says stop, so training is saved at step 7"):
            trainer_for(task, tmp_path).run()
    write_text(tmp_path / "control.yaml", "finish: true")
    assert [epoch.step for epoch in trainer_for(Regression(), tmp_path).run()] == [5, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: -1", "control.yaml:1: lr cannot be -1"),
        (
            "\nclip_nrom: 1",
            "control.yaml:2: unknown setting 'clip_nrom'. Did you mean 'clip_norm'?",
        ),
        ("schedule: {patience: 2}", "patience is for plateau, and does nothing with polynomial"),
        ("loss: {own_frames: 1}", "loss.own_frames cannot be steered"),
        ("lr_factors: {'0': 0.5}", "or a module that has a factor of its own"),
        ("lr: [", "not valid YAML"),
        ("lr: !!python/object/apply:math.sqrt [4]", "not valid YAML"),
    ],
)
def test_a_mistake_is_reported_once_and_the_run_goes_on_as_it_was(tmp_path, capsys, text, message):
    start_logging(None)
    trainer_for(steered(tmp_path, {1: "lr: 0.01", 4: text}), tmp_path, **SETTINGS).run()
    assert capsys.readouterr().err.count(message) == 1
    assert {entry["lr"] for entry in logged(tmp_path, "train")[2:]} == {0.01}


def test_finish_is_replayed_too(tmp_path):
    with pytest.raises(Killed):
        trainer_for(killed_at(steered(tmp_path, {6: "finish: true"}), 8), tmp_path).run()
    assert len(trainer_for(Regression(), tmp_path).run()) == 2


def rates_in(folder):
    return [entry["lr"] for entry in logged(folder, "train")]


def test_the_schedule_can_become_another_kind(tmp_path):
    edit = "schedule: {name: exponential, factor: 0.5, hold: 1epochs}"
    trainer_for(steered(tmp_path, {1: edit}), tmp_path, **SETTINGS).run()
    assert rates_in(tmp_path)[::5] == [0.02, 0.01, 0.005]


def test_a_new_patience_leaves_the_earlier_plateaus_as_they_were(tmp_path):
    task = with_dev_losses(steered(tmp_path, {17: "schedule: {patience: 9}"}), [1, 2, 2, 2, 2, 2])
    schedule = {"name": "plateau", "warmup": 0, "factor": 0.5}
    trainer_for(task, tmp_path, **SETTINGS | {"schedule": schedule, "max_epochs": 6}).run()
    assert rates_in(tmp_path)[::5] == [0.02, 0.02, 0.01, 0.005, 0.005, 0.005]


def test_a_plateaus_best_score_is_replaced_once_even_across_a_resumption(tmp_path):
    schedule = {"name": "plateau", "warmup": 0, "factor": 0.5}
    settings = SETTINGS | {"schedule": schedule, "max_epochs": 4}
    task = with_dev_losses(steered(tmp_path, {6: "plateau_best: 9"}), [1, 5])
    with pytest.raises(Killed):
        trainer_for(killed_at(task, 12), tmp_path, **settings).run()
    trainer_for(with_dev_losses(Regression(), [6, 6]), tmp_path, **settings).run()
    assert rates_in(tmp_path)[::5] == [
        0.02,
        0.02,
        0.02,
        0.01,
    ]  # 5 beat the 9, and 6 does not beat 5


def test_a_change_that_followed_a_validation_is_replayed_after_it(tmp_path):
    schedule = {"name": "plateau", "warmup": 0, "factor": 0.5}
    settings = SETTINGS | {"schedule": schedule, "checkpoint": {"every_epochs": 0}}
    task, validate = Regression(), with_dev_losses(Regression(), [1, 2]).validate

    def edit_while_validating(batch):
        if len(task.seen) == 10:
            write_text(tmp_path / "control.yaml", "schedule: {patience: 9}")
        return validate(batch)

    with_dev_losses(task, []).validate = edit_while_validating
    with pytest.raises(Killed):
        trainer_for(killed_at(task, 12), tmp_path, **settings).run()
    assert rates_in(tmp_path)[10] == 0.01
    trainer_for(with_dev_losses(Regression(), [1, 2, 2]), tmp_path, **settings).run()
    assert rates_in(tmp_path)[::5] == [0.02, 0.02, 0.01]


def test_validation_and_the_largest_loss_can_change(tmp_path):
    edits = {5: "validation_every: 3steps", 12: "max_loss: 0", 13: "lr:"}
    history = trainer_for(steered(tmp_path, edits), tmp_path).run()
    assert [point.step for point in history] == [5, 6, 9, 12, 15]
    assert [entry["step"] for entry in logged(tmp_path, "rollback")] == [14]


def test_a_discriminators_rate_can_change_alone(tmp_path):
    task, seen = steered(tmp_path, {2: "lr_factors: {0.critic: 1e-30}"}, Adversarial()), []
    before_step(task, {3: lambda: seen.extend(w.clone() for w in task.model[0].parameters())})
    trainer_for(task, tmp_path).run()
    is_still = [now.equal(then) for now, then in zip(task.model[0].parameters(), seen, strict=True)]
    assert is_still == [False, False, True, True]


def test_an_objective_is_told_the_steered_values_of_its_loss(tmp_path):
    task, told = steered(tmp_path, {2: "loss: {sampling: 0.25}"}), []
    objective, task.steerable = task.objective, ("sampling",)
    task.objective = lambda batch, at: told.append(at.steered) or objective(batch, at)
    trainer_for(task, tmp_path, max_epochs=1).run()
    assert told == [{}] * 3 + [{"sampling": 0.25}] * 2


@pytest.mark.parametrize("name", ["early", "1"])
def test_a_checkpoint_is_kept_once_under_the_name_that_is_asked_for(tmp_path, name):
    with pytest.raises(Killed):
        trainer_for(killed_at(steered(tmp_path, {2: f"keep: {name}"}), 7), tmp_path).run()
    trainer_for(Regression(), tmp_path).run()
    assert load_state(tmp_path / f"checkpoint-{name}.safetensors")["step"] == 3
    assert not (tmp_path / "changes.jsonl").exists()
