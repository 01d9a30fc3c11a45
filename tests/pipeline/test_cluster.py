"""What can be checked of running on a cluster without one."""

import asyncio
import logging
import math
import shlex
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT, files_in, prepare, spoken_rows, stapes, write_kaldi
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.inference.devices import choose_devices
from stapes.io.files import read_json
from stapes.io.shards import Shard
from stapes.pipeline.params import load_params
from stapes.pipeline.resubmission import resubmit_only_interrupted
from stapes.stages.decode import decode
from stapes.stages.evaluate import evaluate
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


@pytest.mark.parametrize(("gpus", "cpus", "gigabytes"), [(0, 2, 8), (1, 8, 32), (8, 64, 256)])
def test_trainings_cores_and_memory_grow_with_its_gpus(monkeypatch, gpus, cpus, gigabytes):
    monkeypatch.chdir(ROOT)
    asked = load_params(parse_overrides([f"slurm.train.gpus={gpus}"], "test")).slurm.resources(
        "train"
    )
    assert (asked["cpus_per_task"], asked["mem_mb"]) == (cpus, 1024 * gigabytes)


@given(st.integers(1, 4), st.integers(1, 5), st.integers(0, 40))
def test_a_shard_can_be_divided_again(of, parts, items):
    for shard in (Shard(number, of) for number in range(1, of + 1)):
        picked = [item for part in shard.divided(parts) for item in part.pick(range(items))]
        assert sorted(picked) == list(shard.pick(range(items)))


def test_decoding_takes_as_many_gpus_as_the_work_is_worth(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [len(choose_devices((), count)) for count in (5, 650, 9999)] == [1, 3, 8]
    assert list(map(str, choose_devices(["cuda:7", "cpu"], 5))) == ["cuda:7", "cpu"]
    with pytest.raises(StapesError, match="there is no 'cuda:8'"):
        choose_devices(["cuda:8"], 5)


@pytest.mark.slow
def test_several_devices_decode_and_evaluate_as_one_does(trained, tmp_path):
    corpus = write_kaldi(tmp_path / "corpus", spoken_rows(120))  # several batches' worth
    prepare(corpus, tmp_path / "data")
    found = []
    for devices in (["cpu"], ["cpu", "cpu"]):
        out = tmp_path / str(len(devices))
        decode(trained / "model", tmp_path / "data", out, splits="train", devices=devices)
        scores = evaluate(trained / "model", corpus, devices=devices)
        found.append((files_in(out), scores.wer, scores.utterances))
    assert found[0] == found[1] and scores.device == "2 × cpu"


@pytest.mark.parametrize(
    ("accounted", "queued", "seen"),
    [
        ("CANCELLED by 1000", "", "CANCELLED"),
        ("PREEMPTED", "JOBID STATE\n", "CANCELLED"),
        ("PREEMPTED", "JOBID STATE\n7 PENDING\n", "PREEMPTED"),  # which the plugin waits on
        ("PREEMPTED", "", "PREEMPTED"),  # squeue did not answer
    ],
)
def test_what_the_accounting_says_of_a_job_that_was_ended(monkeypatch, accounted, queued, seen):
    import snakemake_executor_plugin_slurm as plugin

    monkeypatch.setattr(plugin, "query_job_status", plugin.query_job_status)  # to restore it
    monkeypatch.setattr("stapes.pipeline.resubmission.output_of", lambda *_: queued)
    resubmit_only_interrupted(SimpleNamespace(report_job_error=None))
    sacct = shlex.join(["echo", f"7|{accounted}"])
    states, _ = asyncio.run(plugin.query_job_status(sacct, logging.getLogger(__name__)))
    assert states == {"7": seen}
