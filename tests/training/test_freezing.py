"""Freezing for the first steps, and layer-wise learning-rate decay."""

import pytest
import torch
from ranks import as_two_ranks
from torch import nn
from toy_tasks import (
    CONSTANT,
    Killed,
    Normalised,
    Regression,
    before_step,
    killed_at,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.training.distributed.world import join_world
from stapes.training.dry_run import dry_run
from stapes.training.freezing import Freezer
from stapes.training.modules import layer_decay_factors

pytestmark = pytest.mark.timeout(60)
SGD = {"optimizer": {"name": "sgd", "weight_decay": 0}, "schedule": CONSTANT, "clip_norm": 0}


def test_each_part_starts_to_train_at_its_own_step(tmp_path):
    task = Normalised()
    start = {name: tensor.clone() for name, tensor in task.model.state_dict().items()}
    first_changed = {}

    def look(step):
        for name, tensor in task.model.state_dict().items():
            if not tensor.equal(start[name]):
                first_changed.setdefault(name, step)

    before_step(task, {step: lambda step=step: look(step) for step in range(1, 14)})
    trainer_for(task, tmp_path, freeze_for={"0": "7steps", "1": 0.2}, rehearse=True).run()
    names = ("4.weight", "1.weight", "1.running_mean", "0.weight")
    assert [first_changed[name] for name in names] == [1, 4, 4, 8]


def test_a_waiting_part_costs_no_backward_pass_but_the_dry_run_tries_it(tmp_path):
    task, tracked = Regression(), []
    task.model[0].register_forward_hook(lambda *call: tracked.append(call[-1].requires_grad))
    learner = trainer_for(task, tmp_path, freeze_for={"0": "1steps"}).learner
    dry_run(learner)
    assert tracked[0]
    tracked.clear()
    learner.take_step(), learner.take_step()
    assert tracked == [False, True]


def test_an_rnn_gets_its_dropout_back():
    model = nn.Sequential(rnn := nn.LSTM(2, 2, 2, dropout=0.4), nn.Linear(2, 2))
    (freezer := Freezer(model, [], {"0": 3})).enter_training(2)
    assert rnn.dropout == 0
    freezer.move_to(3)
    assert rnn.dropout == 0.4 and rnn.training


@pytest.mark.parametrize("fatal_step", [6, 11])
def test_it_resumes_exactly_before_and_after_the_thaw(fatal_step, tmp_path):
    settings = {"freeze_for": {"0": "7steps", "1": "7steps"}, "ema": 0.9}
    trainer_for(whole := Normalised(dropout=0.3), tmp_path / "whole", **settings).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(Normalised(dropout=0.3), fatal_step), tmp_path, **settings).run()
    trainer_for(resumed := killed_at(Normalised(dropout=0.3), 4), tmp_path, **settings).run()
    assert weights_of(resumed).equal(weights_of(whole))


@pytest.mark.skipif(torch.cuda.is_available(), reason="these ranks share a CPU")
def test_two_ranks_thaw_together_and_validate_inside_epochs(tmp_path):
    settings = SGD | {"freeze_for": {"0": "3steps"}, "validation": {"every": "4steps"}}

    def work():
        with join_world() as world:
            history = trainer_for(task := Regression(), tmp_path / "two", world, **settings).run()
            return weights_of(task), [point.dev["loss"] for point in history]

    history = trainer_for(alone := Regression(), tmp_path, **settings).run()
    (first, losses), (second, _) = as_two_ranks(work)
    assert first.equal(second)
    torch.testing.assert_close(first, weights_of(alone))
    assert losses == pytest.approx([point.dev["loss"] for point in history], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze_for": {"9": 0.5}}, "train.freeze_for: the model has no '9'"),
        ({"freeze_for": {"0": 0.5}, "freeze": ["3"]}, "nothing to train at first"),
        ({"layer_decay": 0.5}, "declares no stack of layers"),
    ],
)
def test_mistakes_are_refused_before_the_first_step(settings, message, tmp_path):
    with pytest.raises(StapesError, match=message):
        trainer_for(Regression(), tmp_path, **settings)


def test_each_lower_layer_moves_less_and_lr_factors_multiply(tmp_path):
    def moves(**settings):
        task = Normalised()
        layers = [task.model[index] for index in (0, 1, 4)]
        task.layer_stacks = lambda: [layers]
        before = [layer.weight.detach().clone() for layer in layers]
        trainer_for(task, tmp_path, **SGD, **settings).learner.take_step()
        return torch.stack([(a.weight - b).norm() for a, b in zip(layers, before, strict=True)])

    ratios = moves(layer_decay=0.5, lr_factors={"1": 3}) / moves()
    assert ratios.tolist() == pytest.approx([0.25, 1.5, 1], rel=1e-3)


@pytest.mark.parametrize("encoder", ["conformer", "transformer", "blstm", "jasper"])
def test_an_encoders_stack_runs_from_its_input_to_its_output(encoder):
    settings = load_recipe("rnnt", f"model.encoder.type={encoder}").model.encoder
    model, called = settings.build(80).eval(), []
    factors = layer_decay_factors([model.layer_stack()], 0.5)

    def note(module, _):
        called.extend(factors.get(weight, 1) for weight in module.parameters(recurse=False))

    for module in model.modules():
        module.register_forward_pre_hook(note)
    model(torch.zeros(1, 40, 80), torch.tensor([40]))
    assert called == sorted(called) and called[0] < called[-1] == 1
