"""`stapes train` as users start it: under torchrun, with loader workers, and over NCCL."""

import pytest
import torch
from small_recipes import UNAUGMENTED, batches_of, experiment_for, last_weights

from helpers import ENVIRONMENT, run
from stapes.training.run_folder import Training

pytestmark = pytest.mark.real_gpu

SETTINGS = (
    f"{UNAUGMENTED} {batches_of('rnnt', 3)} model.encoder.dropout=0 train.max_epochs=3 "
    "train.optimizer.name=adamw train.lr=1e-3"
)


def trained(corpus, out, settings):
    experiment = experiment_for("rnnt", corpus, out, f"{SETTINGS} {settings}")
    while (result := run("stapes", *experiment.arguments("train"), check=False)).returncode:
        assert "paused" in result.stdout, result.stdout
    return experiment


def final_loss(experiment):
    return Training.load(experiment.results / "train").history[-1].dev["loss"]


def test_a_gpu_follows_the_cpu_step_for_step(corpus, tmp_path, monkeypatch):
    on_gpu = trained(corpus, tmp_path / "gpu", "train.processes=1 train.rehearse=true")
    monkeypatch.setitem(ENVIRONMENT, "CUDA_VISIBLE_DEVICES", "")
    on_cpu = trained(corpus, tmp_path / "cpu", "")
    assert final_loss(on_gpu) == pytest.approx(final_loss(on_cpu), rel=1e-3)
    assert last_weights(on_gpu) != last_weights(on_cpu)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("sharding", ["none", "optimizer", "full"])
def test_two_gpus_learn_as_one_and_resume_exactly(corpus, tmp_path, sharding):
    two = f"train.processes=2 train.deterministic=true train.sharding={sharding}"
    straight = trained(corpus, tmp_path / "two", two)
    paused = trained(corpus, tmp_path / "paused", f"{two} train.job.epochs=2")
    assert last_weights(paused) == last_weights(straight)
    alone = trained(corpus, tmp_path / "one", "train.processes=1")
    assert final_loss(straight) == pytest.approx(final_loss(alone), rel=1e-3)


def test_the_doctor_finds_no_fault_in_the_exchange(tmp_path):
    printed = run("stapes", "doctor", "--out", tmp_path, check=False).stdout
    assert "ok     driver" in printed and "ok     exchange" in printed, printed


def test_two_processes_decode_as_one(corpus, tmp_path):
    experiment = trained(corpus, tmp_path, "train.processes=1")
    run("stapes", *experiment.arguments("average"))
    decode = "stapes", "decode", "--model", experiment.results / "average"
    decode += ("--data", experiment.outputs("prepare")[0])
    last = f"cuda:{torch.cuda.device_count() - 1}"
    run(*decode, "--out", tmp_path / "one", "--devices", "cuda:0")
    run(*decode, "--out", tmp_path / "two", "--devices", last, "cuda:0")
    assert (tmp_path / "one/test.hyp").read_text() == (tmp_path / "two/test.hyp").read_text()
