"""`stapes doctor`, and the faults of a machine that training notices by itself."""

import shutil
import warnings
from types import SimpleNamespace

import pytest
import torch
from ranks import on_two_ranks

from helpers import run, stapes
from stapes.training import health
from stapes.training.distributed.launch import under_torchrun
from stapes.training.distributed.world import World

GPU = World(device=torch.device("cuda", 0))


@pytest.fixture
def old_driver(monkeypatch):
    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old. Please update.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr("stapes.training.cuda.output_of", lambda *_: "470.82.01\n" * 8)


def test_gpus_that_the_wheel_cannot_use_are_refused(
    prepared, tmp_path, old_driver, worker_in_process, capsys
):
    assert stapes(*prepared.train[1:], "--out", tmp_path / "train") == 1
    message = capsys.readouterr().err
    assert f"for CUDA {torch.version.cuda}, cannot use them with the driver 470.82.01" in message
    assert "is too old" in message and not list(tmp_path.rglob("*.safetensors"))


def test_the_doctor_gives_the_remedy_for_an_old_driver(old_driver, capsys):
    assert stapes("doctor") == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("FAULT  driver") and "   Update the driver" in printed.out
    assert "found faults in: driver" in printed.err


def test_a_containers_variables_are_not_taken_for_torchrun(monkeypatch):
    for name, value in {"RANK": "1", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert not under_torchrun()


@pytest.mark.slow
def test_the_doctor_starts_ranks_that_exchange_a_tensor_and_reports_their_faults(tmp_path):
    (tmp_path / "file").touch()
    # In a container, as enroot sets it up.
    environment = {"CUDA_VISIBLE_DEVICES": "", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    command = "stapes", "doctor", "--processes=2", "--out", tmp_path / "file/exp"
    result = run(*command, check=False, env=environment)
    assert "ok     exchange       2 ranks sum" in result.stdout
    assert result.stdout.count("cannot be written") == 1 and "Traceback" not in result.stdout
    assert result.returncode == 1 and result.stdout.count("found faults in: disk") == 1


def test_a_wrong_sum_is_a_fault():
    def work(world):
        right = health.check_exchange(world)
        torch.distributed.all_reduce = lambda values: None
        return right.remedy, health.check_exchange(world).finding

    assert on_two_ranks(work) == [("", "2 ranks get a wrong sum over gloo")] * 2


@pytest.mark.parametrize(("cores", "is_fault"), [(8, True), (64, False)])
def test_a_gpu_needs_several_cores_even_under_a_users_own_torchrun(monkeypatch, cores, is_fault):
    monkeypatch.setattr("stapes.training.loader.cores_of_job", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    check = health.check_cores(GPU)
    assert (check.finding, bool(check.remedy)) == (f"{cores // 8} for each rank", is_fault)


def test_training_warns_of_a_full_disk_and_of_little_shared_memory(
    prepared, tmp_path, monkeypatch, worker_in_process, capsys
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    settings = "train.workers=1 train.max_steps=1 train.max_epochs=30"
    assert stapes(*prepared.train[1:], "--out", tmp_path / "train", "--set", settings) == 0
    warned = capsys.readouterr().err
    assert "Checkpoints may need" in warned and "--shm-size" in warned
    assert not health.check_shared_memory(workers=0).remedy
