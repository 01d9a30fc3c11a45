import pytest
from toy_tasks import (
    CONSTANT,
    Killed,
    Regression,
    before_step,
    killed_at,
    logged,
    trainer_for,
    weights_of,
)

from stapes.io.console import start_logging
from stapes.io.files import read_json_lines, write_text
from stapes.io.tensor_files import load_state
from stapes.training.interrupts import Paused

SETTINGS = {"schedule": CONSTANT, "log": {"every_steps": 1}}


def steered(folder, edits):
    """`edits[n]` is saved during the step after n, so it counts from the next."""
    file = folder / "control.yaml"
    return before_step(Regression(), {n: lambda t=t: write_text(file, t) for n, t in edits.items()})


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
