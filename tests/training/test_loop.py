import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_tasks import (
    Adversarial,
    Distilled,
    Killed,
    Recurrent,
    Regression,
    killed_at,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.task import Validation
from stapes.tensor_files import load_weights


def logged(folder, kind):
    entries = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["kind"] == kind]


def test_it_learns_and_logs_each_term(tmp_path):
    history = trainer_for(Regression(), tmp_path, max_epochs=30, log_every_steps=2).run()
    assert history[-1].dev["loss"] < history[0].dev["loss"] / 3
    assert [entry["step"] for entry in logged(tmp_path, "train")[:4]] == [2, 4, 5, 6]
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {"train/squared", "train/absolute", "train/lr"} <= set(board.Tags()["scalars"])
    expected = [epoch.dev["loss"] for epoch in history]
    assert [event.value for event in board.Scalars("dev/loss")] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [Regression, Adversarial, Recurrent, Distilled])
def test_a_resumed_run_ends_bit_identical(kind, tmp_path):
    settings = {"ema": 0.9, "log_every_steps": 1}
    whole = kind(dropout=0.3)
    expected = trainer_for(whole, tmp_path / "whole", **settings).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(kind(dropout=0.3), 7), tmp_path / "cut", **settings).run()
    resumed = killed_at(kind(dropout=0.3), 0)  # so it cannot have started over
    history = trainer_for(resumed, tmp_path / "cut", **settings).run()

    assert weights_of(resumed).equal(weights_of(whole))
    assert not weights_of(whole).equal(weights_of(kind()))
    assert [(e.train, e.dev) for e in history] == [(e.train, e.dev) for e in expected]
    assert [entry["step"] for entry in logged(tmp_path / "cut", "train")] == list(range(1, 16))


def test_an_update_reaches_only_its_own_optimizers_parameters(tmp_path):
    task = Adversarial()
    task.updates = lambda step: Adversarial.updates(task, step)[1:]
    trainer_for(task, tmp_path).run()
    assert not task.critic.weight.equal(Adversarial().critic.weight)
    assert all(map(torch.equal, task.generator, Adversarial().generator))
    assert all(parameter.grad is None for parameter in task.generator)


def test_accumulation_equals_one_large_batch(tmp_path):
    large, small = Regression(batch=8), Regression(batch=4)
    trainer_for(large, tmp_path / "large", schedule={"warmup": 0, "hold": 1}).run()
    trainer_for(small, tmp_path / "small", schedule={"warmup": 0, "hold": 1}, accumulate=2).run()
    torch.testing.assert_close(weights_of(small), weights_of(large))


def test_the_seed_matters_and_loader_workers_do_not(tmp_path):
    results = []
    for name, settings in enumerate([{}, {"workers": 2}, {"seed": 1}]):
        trainer_for(task := Regression(dropout=0.3), tmp_path / str(name), **settings).run()
        results.append(weights_of(task))
    assert results[0].equal(results[1]) and not results[0].equal(results[2])


def test_the_moving_average_is_what_is_saved(tmp_path):
    task = Regression()
    trainer = trainer_for(task, tmp_path, ema=0.2, max_epochs=1)
    expected = task.model[0].weight.detach().clone()
    for step in range(1, 5):
        trainer.take_step()
        expected.lerp_(task.model[0].weight.detach(), 1 - min(0.2, step / (step + 9)))
    trainer.run()
    expected.lerp_(task.model[0].weight.detach(), 0.8)
    torch.testing.assert_close(load_weights(tmp_path / "epoch-1.safetensors")["0.weight"], expected)
    assert not task.model[0].weight.allclose(expected)


def test_only_the_best_and_last_epochs_are_kept(tmp_path):
    task = Regression(dev_size=1)
    losses = iter([5, 1, 4, 2, 6, 7, 8])
    task.validate = lambda batch: Validation({"loss": (next(losses), 1)})
    trainer_for(task, tmp_path, max_epochs=7, keep_best=2, keep_last=1).run()
    assert sorted(path.stem[-1] for path in tmp_path.glob("epoch-*")) == ["2", "4", "7"]


def test_bfloat16_is_used_when_asked_for(tmp_path):
    for precision, dtype in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
        task, seen = Regression(), []
        task.model.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output.dtype))
        trainer_for(task, tmp_path, precision=precision).take_step()
        assert seen == [dtype]


def test_an_unknown_metric_is_refused_before_training(tmp_path):
    with pytest.raises(StapesError, match="Choose from: loss"):
        trainer_for(Regression(), tmp_path, metric="bleu")


def test_the_rate_warms_up_holds_and_decays(tmp_path):
    schedule = {"warmup": 0.2, "hold": 0.3}
    trainer_for(
        Regression(), tmp_path, max_epochs=2, lr=1, log_every_steps=1, schedule=schedule
    ).run()
    expected = [0.25, 0.75, 1, 1, 1, 0.9, 0.7, 0.5, 0.3, 0.1]
    assert [entry["lr"] for entry in logged(tmp_path, "train")] == pytest.approx(expected)


def test_steps_equal_a_plain_adamw_loop_with_clipping(tmp_path):
    task, plain = Regression(), Regression()
    settings = {"optimizer": {"betas": (0.5, 0.7), "weight_decay": 0.3}, "clip_norm": 0.4}
    trainer_for(task, tmp_path, max_epochs=1, schedule={"warmup": 0, "hold": 1}, **settings).run()

    groups = [
        {"params": [weight], "weight_decay": 0.3 * (weight.dim() > 1)}
        for weight in plain.model.parameters()
    ]
    optimizer, stream = torch.optim.AdamW(groups, 0.02, (0.5, 0.7)), plain.streams["main"]
    for batch in map(stream.load, stream.plan(0, 1)):
        errors = (plain.model(batch.inputs) - batch.targets)[:, 0]
        squared = (errors.square() * batch.weights).sum() / batch.weights.sum()
        (squared + 0.3 * errors.abs().mean()).backward()
        torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 0.4)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(weights_of(task), weights_of(plain))
