"""Weights & Biases and MLflow, through their real clients, offline."""

import json
import sys

import pytest
from lab import finish, lab_in, pause

from stapes.errors import StapesError
from stapes.io.files import read_json_lines


@pytest.fixture
def lab(tmp_path, monkeypatch):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    offline |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in {**offline, "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri()}.items():
        monkeypatch.setenv(name, value)
    with lab_in(tmp_path):
        yield tmp_path


def dev_losses(run):
    lines = read_json_lines(run.folder / "train/log.jsonl")
    return [(line["step"], pytest.approx(line["loss"])) for line in lines if line["kind"] == "dev"]


def test_mlflow_has_a_paused_and_resumed_run_as_one(lab):
    from mlflow import MlflowClient

    pause("first", "train.log.mlflow=calls")
    client = MlflowClient()
    experiment = client.get_experiment_by_name("calls").experiment_id
    assert [run.info.status for run in client.search_runs([experiment])] == ["KILLED"]
    done = finish("first", "train.log.mlflow=calls")
    [run] = client.search_runs([experiment])
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert run.data.params["train.max_epochs"] == "2"
    sent = client.get_metric_history(run.info.run_id, "dev/loss")
    assert [(metric.step, metric.value) for metric in sent] == dev_losses(done)


def test_wandb_gets_the_curves_and_the_settings_and_no_transcript(lab):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    done = finish("first", "train.log.wandb=calls")
    wandb.teardown()
    [file] = lab.glob("exp/calls/runs/*/wandb/offline-run-*/*.wandb")
    records = [Record.FromString(data) for data in leveldb_records(file.read_bytes())]
    [run] = (record.run for record in records if record.HasField("run"))
    assert (run.project, run.display_name) == ("calls", "first")
    assert {item.key: item.value_json for item in run.config.update}["train.max_epochs"] == "2"
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records
    ]
    assert [(row["step"], row["dev/loss"]) for row in rows if "dev/loss" in row] == dev_losses(done)
    texts = [line["text"] for line in read_json_lines(done.folder / "references/dev.jsonl")]
    assert not any(text.encode() in file.read_bytes() for text in texts)


def leveldb_records(log):
    """The records of an offline run: a header of 7 bytes, and then LevelDB's log format."""
    at, record, block = 7, b"", 32768
    while at + 7 <= len(log):
        if (room := block - at % block) < 7:
            at += room
            continue
        length, kind = int.from_bytes(log[at + 4 : at + 6], "little"), log[at + 6]
        record, at = record + log[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield record
            record = b""


def test_a_service_that_fails_costs_a_warning_and_changes_no_weight(lab, monkeypatch, capsys):
    (lab / "mlruns").write_text("a file, where its folder should be")
    tracked = finish("tracked", "train.log.mlflow=calls")
    assert capsys.readouterr().err.count("MLflow has failed") == 1
    finish("plain")
    assert "Reusing the finished run" in capsys.readouterr().err and tracked.metrics


def test_a_missing_client_is_named_with_its_extra(lab, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(StapesError):
        finish("first", "train.log.wandb=calls")
    assert "stapes[wandb]" in capsys.readouterr().err
