"""`stapes runs`, `stapes pause`, TensorBoard's names, and an unfinished run as a model."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from lab import finish, lab_in, listed, pause, printed_by
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from helpers import files_in, run, stapes
from stapes import evaluate
from stapes.errors import StapesError
from stapes.io.files import read_json, read_json_lines, write_json
from stapes.io.tensor_files import load_state, load_weights
from stapes.training import status
from stapes.training.callbacks.monitor import Monitor
from stapes.training.interrupts import Paused

LONGER = "train.max_epochs=3"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with lab_in(folder := tmp_path_factory.mktemp("runs")):
        finish("base")
        finish("fast", "train.lr=0.01")
        pause("long", LONGER)
    return folder


@pytest.fixture
def lab(made, tmp_path):
    shutil.copytree(made / "exp", kept := tmp_path / "exp", symlinks=True)
    with lab_in(made):
        yield made / "exp/calls"
    shutil.rmtree(made / "exp")
    kept.rename(made / "exp")


def after_each_epoch(monkeypatch, action):
    def on_validation_end(self, point, samples, original=Monitor.on_validation_end):
        original(self, point, samples)
        action(point.epoch)

    monkeypatch.setattr(Monitor, "on_validation_end", on_validation_end)


def test_each_run_has_its_state_score_size_and_what_sets_it_apart(lab, capsys):
    rows = listed(capsys)
    states = {name: (row["state"], row["epoch"], row["differs"]) for name, row in rows.items()}
    assert states == {
        "base": ("finished", 2, {}),
        "fast": ("finished", 2, {"train.lr": 0.01}),
        "long": ("paused", 1, {"train.max_epochs": 3}),
    }
    logged = read_json_lines(lab / "fast/train/log.jsonl")
    assert rows["fast"]["best"] == min(line["wer"] for line in logged if line["kind"] == "dev")
    files = [*(lab / "fast").rglob("*"), *Path(rows["fast"]["run_folder"]).rglob("*")]
    assert rows["fast"]["bytes"] == sum(
        {f.stat().st_ino: f.stat().st_size for f in files if f.is_file()}.values()
    )
    table = printed_by(capsys, "runs", "exp").splitlines()
    assert table[3].split()[:3] == ["long", "paused", "1/3"] and "train.max_epochs=3" in table[3]


def test_a_running_run_shows_so_and_pauses_on_request(lab, capsys, monkeypatch):
    seen = []

    def look_and_pause(epoch):
        seen.append(listed(capsys)["long"]["state"])
        assert stapes("pause", "long") == 0

    with monkeypatch.context() as patch, pytest.raises(Paused):
        after_each_epoch(patch, look_and_pause)
        finish("long", LONGER)
    row = listed(capsys)["long"]
    assert (seen, row["state"], row["epoch"]) == (["running"], "paused", 2)
    assert "`stapes pause` asked for it" in row["note"]
    assert stapes("pause", "long") == 1 and "long: is not training" in capsys.readouterr().err
    finish("long", LONGER)
    assert listed(capsys)["long"]["state"] == "finished"


def test_a_killed_run_is_failed_at_once_and_one_on_another_node_when_it_falls_silent(
    lab, capsys, monkeypatch
):
    if not (child := os.fork()):
        try:
            after_each_epoch(monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGKILL))
            finish("long", LONGER)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    row = listed(capsys)["long"]
    assert row["state"] == "failed" and "was killed" in row["note"]

    file = Path(row["folder"], status.FILE)
    write_json(file, read_json(file) | {"host": "node7", "seconds_left": 600})
    assert "running on node7" in (table := printed_by(capsys, "runs")) and "10 min" in table
    os.utime(file, (long_ago := time.time() - status.SILENT_SECONDS - 1, long_ago))
    assert listed(capsys)["long"]["state"] == "failed"


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1}', '{"origins": {"train": [3]}}'])
def test_damaged_runs_are_still_listed(lab, capsys, content):
    for file in [*lab.glob("runs/*/*.json"), *lab.glob("runs/*/log.jsonl")]:
        file.write_text(content)
    assert len(listed(capsys)) == 3


def test_listing_imports_nothing_slow_and_writes_nothing(lab):
    before = files_in(lab)
    imported = run(sys.executable, "-X", "importtime", "-m", "stapes", "runs").stdout
    modules = {line.rpartition("| ")[2].strip() for line in imported.splitlines()}
    assert "stapes.runs.listing" in modules and not modules & {"torch", "pydantic", "numpy"}
    assert files_in(lab) == before


def test_tensorboard_shows_runs_by_their_names(lab):
    finish("fast", "train.lr=0.02")
    shown = EventMultiplexer()
    for link in (lab / "tensorboard").glob("[!.]*"):
        shown.AddRunsFromDirectory(str(link), link.name)
    names = sorted(name.removesuffix("/.") for name in shown.Reload().Runs())
    assert [name.split(" (")[0] for name in names] == ["base", "fast", "fast", "long"]
    assert len(shown.Scalars("fast/.", "dev/loss")) == 2


def test_a_paused_run_transcribes_evaluates_and_exports_undisturbed(lab, capsys, tmp_path):
    folder = Path(listed(capsys)["long"]["folder"])
    before, audio = files_in(folder), sorted(Path("calls/wav").iterdir())[:2]
    bundle = tmp_path / "by-hand"
    assert stapes("average", "--train", folder / "checkpoint.safetensors", "--out", bundle) == 0
    expected = printed_by(capsys, "transcribe", "--model", bundle, *audio)
    assert all(line.partition("\t")[2] for line in expected.splitlines())
    for model in (folder, lab / "long"):
        assert printed_by(capsys, "transcribe", "--model", model, *audio) == expected
    assert evaluate(folder, "calls").cer == evaluate(bundle, "calls").cer
    assert stapes("export", "--model", folder, "--out", tmp_path / "export") == 0
    assert printed_by(capsys, "transcribe", "--model", tmp_path / "export", *audio)
    assert files_in(folder) == before

    table = printed_by(capsys, "evaluate", "--model", lab, "--source", "calls")
    assert all(name in table for name in ("base", "fast", "long"))


def test_a_running_run_is_a_model_once_it_has_saved(lab, capsys, monkeypatch):
    audio, statuses = next(Path("calls/wav").iterdir()), []

    def transcribe(epoch):
        command = "stapes", "transcribe", "--model", lab / "live", audio
        statuses.append(run(*command, check=False))

    after_each_epoch(monkeypatch, transcribe)
    weights = finish("live", "train.seed=5").model / "model.safetensors"
    monkeypatch.undo()
    assert "has saved no trained weights yet" in statuses[0].stdout
    assert [each.returncode for each in statuses] == [1, 0]
    with lab_in(Path.cwd()):
        again = finish("again", "train.seed=5 train.attempt=2").model / "model.safetensors"
    assert weights.read_bytes() == again.read_bytes()


def test_a_warm_start_from_a_paused_run_keeps_its_start_when_that_run_goes_on(lab, capsys):
    def encoder_after(name, path):
        run = finish(name, f"train.warm_start.path={path} {frozen}")
        weights = load_weights(run.folder / "train/epoch-2.safetensors")
        return torch.cat([each.flatten() for key, each in weights.items() if key in keys])

    start, frozen = Path(listed(capsys)["long"]["folder"]), "train.freeze=[encoder] train.ema=0"
    first = load_state(start / "checkpoint.safetensors")["model"]
    keys = {name for name in first if name.startswith("encoder.")}
    early = encoder_after("finished", start)
    assert early.sum() == pytest.approx(sum(first[key].sum() for key in keys))
    pause("paused", f"train.warm_start.path={lab / 'long'} {frozen}")
    finish("long", LONGER)
    capsys.readouterr()
    assert encoder_after("paused", lab / "long").equal(early)
    assert "Resuming after step" in capsys.readouterr().err
    for path in (start, lab / "long"):
        assert encoder_after("finished", path).equal(early)
        assert "Reusing the finished run" in capsys.readouterr().err
    assert not encoder_after("later", lab / "long").equal(early)


def test_an_experiment_that_goes_back_to_a_finished_run_stands_for_that_run(lab, capsys):
    finish("long")
    assert status.run_named_by(lab / "long").samefile(listed(capsys)["base"]["run_folder"])


def test_a_failure_before_or_after_training_is_listed(lab, capsys):
    Path("broken.txt").write_text("not a model")
    (lab / "fast/average/mine.txt").touch()
    failing = {"fast": "train.lr=0.01 average.count=2", "new": "train.warm_start.path=broken.txt"}
    for name, settings in failing.items():
        with pytest.raises(StapesError):
            finish(name, settings)
    rows = listed(capsys)
    assert [rows[name]["state"] for name in ("base", *failing)] == ["finished", "failed", "failed"]
    assert "average failed" in rows["fast"]["note"] and "broken.txt" in rows["new"]["note"]
    assert stapes("compare", lab) == 0
    assert "no scores yet: long" in capsys.readouterr().err
