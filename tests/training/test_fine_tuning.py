"""Runs that start from a published model: what they store, how it competes, and LoRA."""

import sys

import pytest
import torch
from ranks import as_two_ranks
from torch import nn
from torch.utils.checkpoint import checkpoint
from toy_tasks import (
    CONSTANT,
    Killed,
    Normalised,
    Regression,
    killed_at,
    logged,
    scaled_at,
    trainer_for,
    weights_of,
    with_dev_losses,
)

from stapes.errors import StapesError
from stapes.io.tensor_files import load_state, load_weights
from stapes.task import Validation
from stapes.training.average import average_into
from stapes.training.config import WarmStartSettings
from stapes.training.distributed.world import join_world
from stapes.training.history import best_points
from stapes.training.warm_start import warm_start
from stapes.training.weights import Start

pytestmark = pytest.mark.timeout(120)

# `Normalised` is a linear layer 0, a batch normalisation 1, and an output layer 4.
NAMES = frozenset(Normalised().model.state_dict())
HEAD = frozenset({"4.weight", "4.bias"})
WHOLE, NEW_HEAD = Start(NAMES), Start(NAMES - HEAD)
ADAPTER = {"0.lora_A", "0.lora_B", "0.lora_scale"}
LORA = {"lora": {"rank": 2, "alpha": 3}}
INPUTS = torch.linspace(-1, 1, 12).view(4, 3)


def rebuilt(file):
    """A plain model, from the starting weights and a stored file."""
    model = Normalised().model.eval()
    average_into(weights := model.state_dict(), [load_weights(file)])
    model.load_state_dict(weights)
    return model


@pytest.mark.parametrize(
    ("start", "settings", "stored", "optimized"),
    [
        (WHOLE, {"freeze": ["0", "1"]}, HEAD, 2),
        (WHOLE, {"freeze": ["1"], "freeze_for": {"0": 0.5}}, HEAD | {"0.weight", "0.bias"}, 4),
        (Start(NAMES, frozenset({"0.bias"})), {"freeze": ["0", "1"]}, HEAD | {"0.bias"}, 2),
        (NEW_HEAD, {"freeze": ["0", "4"]}, NAMES - {"0.weight", "0.bias"}, 2),
        (NEW_HEAD, LORA, HEAD | ADAPTER, 4),
        (None, {"freeze": ["0", "1"]}, NAMES, 2),
    ],
)
def test_only_what_differs_from_the_published_model_is_stored(
    start, settings, stored, optimized, tmp_path
):
    trainer = trainer_for(task := Normalised(), tmp_path, start=start, ema=0.5, **settings)
    trainer.run()
    state = load_state(tmp_path / "checkpoint.safetensors")
    assert state["model"].keys() == load_weights(tmp_path / "epoch-3.safetensors").keys() == stored
    assert len(state["average"]) == len(stored - {"1.num_batches_tracked"})
    assert len(state["updater"]["optimizers"]["main"][0]) == optimized
    with trainer.learner.average.applied():
        expected = task.model.eval()(INPUTS)
    torch.testing.assert_close(rebuilt(tmp_path / "epoch-3.safetensors")(INPUTS), expected)


def test_the_starting_model_is_validated_first_as_its_task_says_and_changes_nothing(tmp_path):
    trainer_for(plain := Normalised(dropout=0.3), tmp_path / "plain").run()
    task = Normalised(dropout=0.3)
    task.validate_start = lambda batch: Validation({"loss": (-7, 1)})
    trainer = trainer_for(task, tmp_path, start=WHOLE, stop={"patience": 2, "target": -1})
    start, *trained = history = trainer.run()
    assert (start.epoch, start.step, start.train, start.dev) == (0, 0, {}, {"loss": -7})
    assert [entry["step"] for entry in logged(tmp_path, "dev")] == [0, 5, 10, 15]
    assert best_points(history, trainer.settings, 9) == trained
    assert weights_of(task).equal(weights_of(plain))
    assert not (tmp_path / start.weights_file).exists()


@pytest.mark.parametrize("start", [NEW_HEAD, Start(NAMES, HEAD)])
def test_a_model_that_is_not_as_published_does_not_compete(start, tmp_path):
    assert trainer_for(Normalised(), tmp_path, start=start).run()[0].step == 5


def test_the_starting_model_is_validated_once(tmp_path):
    with pytest.raises(Killed):
        trainer_for(killed_at(with_dev_losses(Normalised(), [9]), 2), tmp_path, start=WHOLE).run()
    history = trainer_for(with_dev_losses(Normalised(), [1, 2, 3]), tmp_path, start=WHOLE).run()
    assert [point.dev["loss"] for point in history] == [9, 1, 2, 3]


@pytest.mark.parametrize("settings", [{"freeze": ["0"]}, LORA, LORA | {"freeze_for": {"0": 0.5}}])
def test_it_resumes_exactly_through_a_plateau_and_a_rollback(settings, tmp_path):
    def make():
        return scaled_at(Normalised(dropout=0.3), {12: 1e4})

    schedule = {"name": "plateau", "warmup": 0, "reload_best": True}
    settings = settings | {"start": WHOLE, "ema": 0.9, "schedule": schedule, "lr": 0.3}
    settings |= {"validation": {"every": "2steps"}, "rehearse": True}
    expected = trainer_for(whole := make(), tmp_path / "whole", **settings).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(make(), 7), tmp_path, **settings | {"rehearse": False}).run()
    history = trainer_for(resumed := killed_at(make(), 5), tmp_path, **settings).run()
    assert logged(tmp_path, "rollback") and logged(tmp_path, "reload")
    assert weights_of(resumed).equal(weights_of(whole))
    assert [point.dev for point in history] == [point.dev for point in expected]


def test_lora_changes_no_pretrained_weight_and_trains_a_new_head(tmp_path):
    task = Normalised()
    tensors = task.model.state_dict()
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    trainer_for(task, tmp_path, start=NEW_HEAD, **LORA).run()
    assert {name for name in NAMES if not tensors[name].equal(before[name])} == HEAD

    stored = load_weights(tmp_path / "epoch-3.safetensors")
    change = rebuilt(tmp_path / "epoch-3.safetensors")[0].weight - before["0.weight"]
    torch.testing.assert_close(change, 3 / 2 * stored["0.lora_B"] @ stored["0.lora_A"])
    assert torch.linalg.matrix_rank(change, atol=1e-5) == 2


def test_lora_trains_the_named_modules_in_full_and_its_adapters_at_their_own_rate(tmp_path):
    def after_a_step(factor):
        lora = {"rank": 2, "in_full": ["4"], "lr_factor": factor}
        settings = {"lora": lora, "optimizer": {"name": "sgd"}, "schedule": CONSTANT}
        learner = trainer_for(Normalised(), tmp_path, start=WHOLE, **settings).learner
        learner.take_step()
        return learner.weights.get()

    usual, faster = after_a_step(1), after_a_step(10)
    assert usual.keys() == HEAD | ADAPTER and usual["0.lora_B"].any()
    torch.testing.assert_close(faster["0.lora_B"], 10 * usual["0.lora_B"])
    assert faster["4.weight"].equal(usual["4.weight"])
    assert not usual["4.weight"].equal(Normalised().model[4].weight)


def test_int8_gives_nearly_the_same_step_and_validates_the_exact_model(tmp_path):
    def first_step(int8):
        settings = {"int8": int8, "optimizer": {"name": "sgd"}, "schedule": CONSTANT, **LORA}
        learner = trainer_for(Normalised(), tmp_path, start=WHOLE, **settings).learner
        dev = learner.validate(lambda: False, lambda weights: None)
        learner.take_step()
        assert "forward" not in vars(learner.task.model[0].base_layer)
        return dev, learner.weights.get()["0.lora_B"]  # whose gradient came through layer 4

    (dev, exact), (same_dev, rounded) = first_step(False), first_step(True)
    assert same_dev == dev and 1e-5 < (rounded - exact).norm() / exact.norm() < 0.05
    with pytest.raises(StapesError, match=r"train\.int8 is for frozen linear layers"):
        trainer_for(Normalised(), tmp_path, int8=True)


def test_lora_starts_as_the_published_model_and_its_dropout_acts(tmp_path):
    plain = trainer_for(Normalised(), tmp_path / "plain", start=WHOLE).run()
    histories = [
        trainer_for(
            Normalised(), tmp_path / str(p), start=WHOLE, lora={"rank": 2, "dropout": p}
        ).run()
        for p in (0, 0.5)
    ]
    assert plain[0].dev == histories[0][0].dev == histories[1][0].dev
    assert histories[0][-1].dev != histories[1][-1].dev


class Indirect(nn.Module):
    """Reaches its layers in three ways that could bypass an adapter, or lose its gradient."""

    def __init__(self):
        super().__init__()
        self.recomputed, self.read, self.held = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.holder = [self.held]

    def forward(self, inputs):
        hidden = checkpoint(self.recomputed, inputs, use_reentrant=False).tanh()
        return self.holder[0](nn.functional.linear(hidden, self.read.weight, self.read.bias))


def test_an_adapter_trains_however_its_layer_is_reached(tmp_path):
    task, plain = Regression(), Indirect()
    task.model, task.hidden_matrices = Indirect(), tuple
    task.model.load_state_dict(weights := plain.state_dict())
    trainer_for(task, tmp_path, start=Start(frozenset(weights)), **LORA).run()
    stored = load_weights(tmp_path / "epoch-3.safetensors")
    assert all(stored[f"{name}.lora_B"].any() for name in ("recomputed", "read", "held"))
    average_into(weights, [stored])
    plain.load_state_dict(weights)
    torch.testing.assert_close(plain(INPUTS), task.model.eval()(INPUTS))


def test_the_task_chooses_the_layers_unless_the_recipe_does(tmp_path):
    def adapted(default=("*",), tied=False, **settings):
        task = Normalised()
        task.lora_modules = lambda: default
        if tied:
            task.model[1].tied = task.model[4].weight
        settings = {"start": Start(frozenset(task.model.state_dict())), **LORA, **settings}
        names = trainer_for(task, tmp_path, **settings).learner.weights.get()
        return "".join(name[0] for name in names if name.endswith("lora_A"))

    assert (adapted(), adapted(["4"])) == ("04", "4")
    assert adapted(["4"], lora={"rank": 1, "modules": ["0"]}) == "0"
    assert (adapted(freeze=["0"]), adapted(tied=True)) == ("4", "0")


def test_lora_on_a_warm_start_stores_a_whole_model_that_can_start_another(tmp_path):
    trainer_for(task := Normalised(), tmp_path, start=Start(warm=NAMES), **LORA).run()
    for file in ("epoch-3.safetensors", "checkpoint.safetensors"):
        fates = warm_start(model := Normalised().model, tmp_path / file, WarmStartSettings())
        assert set(fates.values()) == {"loaded"}
        torch.testing.assert_close(model.eval()(INPUTS), task.model.eval()(INPUTS))


@pytest.mark.parametrize(
    ("start", "modules", "message"),
    [
        (None, [], "no trained weights to adapt"),
        (WHOLE, ["9"], "train.lora.modules: the model has no '9'"),
        (NEW_HEAD, ["1", "4"], "no linear layer in 1, 4 is pretrained"),
    ],
)
def test_lora_with_nothing_to_adapt_is_refused(start, modules, message, tmp_path):
    with pytest.raises(StapesError, match=message):
        trainer_for(Normalised(), tmp_path, start=start, lora={"rank": 2, "modules": modules})


def test_without_peft_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.delitem(sys.modules, "stapes.training.lora", raising=False)
    with pytest.raises(StapesError, match=r"needs the package peft.*stapes\[pretrained\]"):
        trainer_for(Normalised(), tmp_path, start=WHOLE, **LORA)


@pytest.mark.skipif(torch.cuda.is_available(), reason="these ranks share a CPU")
def test_lora_on_two_ranks_equals_one_and_resumes_exactly(tmp_path):
    settings = {"optimizer": {"name": "sgd"}, "schedule": CONSTANT, "clip_norm": 0}
    settings |= {"start": WHOLE, "lora": {"rank": 2, "dropout": 0}, "max_epochs": 2}
    expected = trainer_for(alone := Normalised(), tmp_path, **settings).run()

    def work():
        with join_world() as world:
            history = trainer_for(
                whole := Normalised(), tmp_path / "whole", world, **settings
            ).run()
            with pytest.raises(Killed):
                trainer_for(killed_at(Normalised(), 7), tmp_path / "cut", world, **settings).run()
            trainer_for(resumed := Normalised(), tmp_path / "cut", world, **settings).run()
            return weights_of(whole), weights_of(resumed), history[0].dev["loss"]

    (first, resumed, start_loss), (second, *_) = as_two_ranks(work)
    assert first.equal(second) and first.equal(resumed)
    assert start_loss == pytest.approx(expected[0].dev["loss"])
    torch.testing.assert_close(first, weights_of(alone))
