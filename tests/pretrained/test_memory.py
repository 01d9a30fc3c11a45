"""Too little memory is an error before training, and a run that fits is never refused."""

import math
import os
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from random_models import saved
from ranks import as_two_ranks
from tiny_published import tiny_published
from torch import nn

from helpers import stapes
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.io import memory
from stapes.pretrained.weights import PublishedWeights
from stapes.recipe import load_recipe
from stapes.training.distributed.world import World
from stapes.training.memory import check_memory
from stapes.training.optim.optimizer import Optimizer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have no limit")

GB = 2**30
WEIGHTS = 4 * 2 * 16 * 16  # the bytes of `two_matrices`


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function that makes up the machine: its RAM, its swap, and the files of its cgroups."""

    def machine(ram, swap=0, own_groups="", limits=None):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=ram))
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=swap))
        monkeypatch.setattr(memory, "GROUPS", tmp_path / "groups")
        monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
        (tmp_path / "own").write_text(own_groups)
        for name, limit in (limits or {}).items():
            (file := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{limit}\n")

    return machine


@pytest.mark.parametrize(
    ("own_groups", "limits", "expected"),
    [
        ("", {}, 18),
        ("0::/\n", {"memory.max": "max"}, 18),
        ("0::/\n", {"memory.max": 4 * GB}, 6),
        ("0::/\n", {"memory.max": 64 * GB, "memory.swap.max": GB}, 17),
        ("0::/../other\n", {"memory.max": GB}, 18),
        (
            "0::/job/step\n",
            {"job/step/memory.max": "max", "job/memory.max": 3 * GB, "job/memory.swap.max": 0},
            3,
        ),
        ("5:cpu:/a\n4:memory:/b\n0::/\n", {"memory/a/memory.limit_in_bytes": GB}, 18),
        ("4:memory:/job\n", {"memory/job/memory.limit_in_bytes": 2**63 - 4096}, 18),
        (
            "4:memory:/docker/1f\n",  # a container's group is mounted as the root
            {"memory/memory.limit_in_bytes": 4 * GB, "memory/memory.memsw.limit_in_bytes": 5 * GB},
            5,
        ),
    ],
)
def test_the_lowest_limit_counts_and_swap_with_it(machine, own_groups, limits, expected):
    machine(16 * GB, 2 * GB, own_groups, limits)
    found = memory.host_memory()
    assert found.size == expected * GB and ("container" in found.owner) == (expected < 16)


def test_this_machine_has_some():
    assert psutil.Process().memory_info().rss < memory.host_memory().size < math.inf


def two_matrices():
    return nn.ModuleDict({name: nn.Linear(16, 16, bias=False) for name in ("lower", "upper")})


def assert_needs_exactly(machine, size, settings, world=None):
    model, train = two_matrices(), load_recipe("jasper", settings).train
    machine(size)
    check_memory(model, "some/model", train, world or World())
    machine(size - 1)
    with pytest.raises(StapesError, match=r"some/model: training it .*needs at least") as error:
        check_memory(model, "some/model", train, world or World())
    return str(error.value)


PLAIN = "train.optimizer.name=adamw train.ema=0"


@pytest.mark.parametrize("name", ["adamw", "sgd", "adadelta", "novograd", "lamb", "muon"])
def test_it_counts_the_state_that_the_optimizer_makes(machine, name):
    settings, weights = f"{PLAIN} train.optimizer.name={name}", [*two_matrices().parameters()]
    optimizer = Optimizer(weights, load_recipe("jasper", settings).train.optimizer, {}, weights)
    sum(weight.sum() for weight in weights).backward()
    optimizer.step(0.1)
    moments = [m for part in optimizer.state_dict() for own in part.values() for m in own.values()]
    state = sum(moment.nbytes for moment in moments if torch.is_tensor(moment) and moment.dim())
    assert_needs_exactly(machine, 3 * WEIGHTS + state, settings)


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        ("train.ema=0.9", 6),
        ("train.freeze=[lower]", 3),
        ("train.freeze_for.lower=0.1", 5),
        ("train.freeze_for.lower=9000steps", 3),
        ("train.lora.rank=2", 1),
    ],
)
def test_it_counts_only_what_is_sure_to_train(machine, settings, copies):
    assert_needs_exactly(machine, copies * WEIGHTS, f"{PLAIN} {settings}")


def test_only_the_processes_of_this_node_share_its_memory(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    told = assert_needs_exactly(machine, 2 * 6 * WEIGHTS, PLAIN, World(size=8))
    assert "in 2 processes" in told and "lower train.processes" in told


def test_a_gpu_holds_the_training_and_its_host_only_the_weights(machine, monkeypatch):
    gpu = SimpleNamespace(name="Small", total_memory=4 * WEIGHTS)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    world = World(device=torch.device("cuda", 0))
    assert "this machine has" in assert_needs_exactly(machine, WEIGHTS, PLAIN, world)
    gpu.total_memory -= 1
    with pytest.raises(StapesError, match=r"the GPU \(Small\) has"):
        check_memory(two_matrices(), "some/model", load_recipe("jasper", PLAIN).train, world)


@pytest.fixture
def published():
    bundle = Bundle.load(tiny_published())
    return bundle, sum(weight.nbytes for weight in bundle.model.parameters())


def train(prepared, tmp_path, settings=""):
    settings += f" model.encoder.pretrained={tiny_published()} model.tokenizer=published"
    settings += " model.encoder.store_frozen=true augment.speed=0 train.max_epochs=1"
    places = f"--data={prepared.data}", f"--out={tmp_path}/out"
    return stapes("train", *places, "--recipe=ctc_pretrained", f"--set={settings}")


def test_training_stops_before_it_reads_a_weight_and_the_remedy_works(
    machine, published, prepared, tmp_path, capsys, monkeypatch, worker_in_process
):
    _, size = published
    with monkeypatch.context() as patch:
        patch.delattr(PublishedWeights, "required")
        machine(size - 1)
        assert train(prepared, tmp_path) == 1
        assert "To make it fit, start from a smaller model; or use a" in capsys.readouterr().err
        machine(GB, 0, "0::/\n", {"memory.max": 3 * size})
        assert train(prepared, tmp_path) == 1
    told = capsys.readouterr().err
    for remedy in ("trained_layers below 2", "train.lora.rank", "memory_gb"):
        assert remedy in told
    assert "train.processes" not in told and not (tmp_path / "runs/.frozen").exists()
    assert train(prepared, tmp_path, "model.encoder.trained_layers=1") == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="the ranks share a CPU")
def test_every_rank_stops_if_one_has_too_little(machine, published, prepared, tmp_path, capsys):
    def work():
        psutil.virtual_memory = lambda: SimpleNamespace(total=GB >> 20 * int(os.environ["RANK"]))
        return train(prepared, tmp_path), "needs at least" in capsys.readouterr().err

    machine(GB)
    assert as_two_ranks(work) == [(1, True)] * 2


def test_a_model_whose_weights_do_not_fit_is_not_loaded(machine, published, tmp_path):
    bundle, size = published
    for folder in (tiny_published(), saved(bundle, tmp_path / "model")):
        machine(size)
        Bundle.load(folder)
        machine(size - 1)
        with pytest.raises(StapesError, match=r"its weights need .* Name a smaller model"):
            Bundle.load(folder)
