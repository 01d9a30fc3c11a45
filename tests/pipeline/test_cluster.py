"""What can be checked of running on a cluster without one."""

import math

import pytest

from helpers import stapes
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.pipeline.params import load_params
from stapes.training.distributed.slurm import nodes_of_step, parse_duration


def test_the_requests_of_a_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = (
        "slurm.account=lab slurm.partition=cpu slurm.decode.partition=gpu slurm.decode.gpus=2 "
        "slurm.decode.constraint=fast slurm.decode.extra=--exclusive slurm.decode.memory_gb=1.5"
    )
    slurm = load_params(parse_overrides([settings], "test")).slurm
    common = {"cpus_per_task": 2, "runtime": 120, "slurm_account": "lab"}
    assert slurm.resources("vocab") == common | {"mem_mb": 8192, "slurm_partition": "cpu"}
    own = {"mem_mb": 1536, "slurm_partition": "gpu", "constraint": "fast", "gres": "gpu:2"}
    assert slurm.resources("decode") == common | own | {
        "slurm_extra": "--exclusive",
        "tasks_per_gpu": 0,
    }
    with pytest.raises(StapesError, match=r"unknown setting 'slurm\.vocab\.nodes'"):
        load_params(parse_overrides(["slurm.vocab.nodes=2"], "test"))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1:05\n", 65),
        ("2:00:01", 7201),
        ("3-00:00:00", 259200),
        ("UNLIMITED", math.inf),
        ("", math.inf),
    ],
)
def test_squeues_time_left(text, seconds):
    assert parse_duration(text) == seconds


def test_a_task_for_each_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(StapesError, match="--ntasks-per-node=1"):
        nodes_of_step()


def test_feature_shards_add_up_to_the_whole(prepared, tmp_path, capsys):
    features = ("features", "--data", prepared.data, "--recipe", prepared.recipe, "--out", tmp_path)
    whole = {path.name: path.read_bytes() for path in prepared.features.glob("shards/*.ark")}
    assert stapes(*features, "--shard=1/2") == 0
    assert 0 < len(list(tmp_path.glob("shards/*.ark"))) < len(whole)
    assert stapes(*features, "--gather=2") == 1
    assert "Run the stage with --shard 2/2" in capsys.readouterr().err
    assert stapes(*features, "--shard=2/2") == stapes(*features, "--gather=2") == 0
    assert "computing 0 archives" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in tmp_path.glob("shards/*.ark")} == whole


def test_decoding_shards_add_up_to_the_whole(prepared, trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("stapes.inference.sets.BATCH_SECONDS", 8)
    decode = ("decode", "--data", prepared.data, "--model", trained / "model", "--splits", "train")
    assert stapes(*decode, "--out", tmp_path / "whole") == 0
    for option in ("--shard=1/2", "--shard=2/2", "--gather=2"):
        assert stapes(*decode, "--out", tmp_path, option) == 0
    assert (tmp_path / "train.hyp").read_text() == (tmp_path / "whole/train.hyp").read_text()
    found = [read_json(part)["found"]["train"] for part in tmp_path.glob("parts/*")]
    assert len(found) == 2 and all(found)
    assert stapes(*decode, "--out", tmp_path, "--gather=2", "--set=decode.beam=2") == 1
    assert "is for other inputs or settings" in capsys.readouterr().err
