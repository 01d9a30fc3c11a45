import pytest
import torch
from toy_tasks import (
    CONSTANT,
    Adversarial,
    Distilled,
    Regression,
    logged,
    scaled_at,
    trainer_for,
    weights_of,
    with_dev_losses,
)

from stapes.errors import StapesError
from stapes.io.tensor_files import load_state, load_weights


def test_it_learns(tmp_path):
    history = trainer_for(Regression(), tmp_path, max_epochs=30).run()
    assert history[-1].dev["loss"] < history[0].dev["loss"] / 3


def test_a_teacher_stays_as_it_is_and_out_of_the_checkpoint(tmp_path):
    trainer_for(task := Distilled(), tmp_path).run()
    assert (
        task.teacher.weight.equal(Distilled().teacher.weight) and task.teacher.weight.grad is None
    )
    assert load_state(tmp_path / "checkpoint.safetensors")["model"].keys() == {
        "0.weight",
        "0.bias",
        "3.weight",
        "3.bias",
    }


def test_an_update_reaches_only_its_own_optimizers_parameters(tmp_path):
    task = Adversarial()
    task.updates = lambda at: Adversarial.updates(task, at)[1:]
    trainer_for(task, tmp_path).run()
    assert not task.critic.weight.equal(Adversarial().critic.weight)
    assert all(map(torch.equal, task.generator, Adversarial().generator))
    assert all(parameter.grad is None for parameter in task.generator)


def test_accumulation_equals_one_large_batch(tmp_path):
    large, small = Regression(batch=8), Regression(batch=4)
    trainer_for(large, tmp_path / "large", schedule=CONSTANT).run()
    trainer_for(small, tmp_path / "small", schedule=CONSTANT, accumulate=2).run()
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
        trainer.learner.take_step()
        expected.lerp_(task.model[0].weight.detach(), 1 - min(0.2, step / (step + 9)))
    trainer.run()
    expected.lerp_(task.model[0].weight.detach(), 0.8)
    torch.testing.assert_close(load_weights(tmp_path / "epoch-1.safetensors")["0.weight"], expected)
    assert not task.model[0].weight.allclose(expected)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"keep": {"best": 2, "last": 1}}, "247"),
        ({"keep": {"best": 2, "last": 1}, "best_from_epoch": 3}, "347"),
        ({"keep": {"best": 1, "last": 1, "every": 3}}, "2367"),
    ],
)
def test_the_last_and_best_epochs_and_milestones_are_kept(tmp_path, settings, kept):
    task = with_dev_losses(Regression(), [5, 1, 4, 2, 6, 7, 8])
    trainer_for(task, tmp_path, max_epochs=7, **settings).run()
    assert "".join(sorted(path.stem[-1] for path in tmp_path.glob("epoch-*"))) == kept


@pytest.mark.parametrize(("stop", "epochs"), [({"patience": 2}, 4), ({"target": 2}, 5), ({}, 6)])
def test_it_stops_on_patience_or_a_target(tmp_path, stop, epochs):
    task = with_dev_losses(Regression(), [5, 3, 3, 4, 2, 1])
    assert len(trainer_for(task, tmp_path, max_epochs=6, stop=stop).run()) == epochs
    assert len(trainer_for(Regression(), tmp_path, max_epochs=6, stop=stop).run()) == epochs


def test_patience_counts_from_the_first_epoch_that_can_be_best(tmp_path):
    task, settings = with_dev_losses(Regression(), [1, 5, 4, 3, 6, 6]), {"stop": {"patience": 2}}
    assert len(trainer_for(task, tmp_path, max_epochs=9, best_from_epoch=2, **settings).run()) == 6


def test_a_teacher_moves_with_the_model():
    (task := Distilled()).to(torch.device("meta"))
    assert task.teacher.weight.is_meta and task.model[0].weight.is_meta


def test_a_plateau_decays_the_rate_and_reloads_the_best(tmp_path):
    task = with_dev_losses(Regression(), [3, 1, 2])
    schedule = {"name": "plateau", "warmup": 0, "factor": 0.5, "reload_best": True}
    trainer = trainer_for(task, tmp_path, schedule=schedule)
    trainer.run()
    best, last = (load_weights(tmp_path / f"epoch-{n}.safetensors")["0.weight"] for n in (2, 3))
    assert task.model[0].weight.equal(best) and not last.equal(best)
    trainer.learner.take_step()
    assert trainer.learner.lr == 0.01


def test_accumulation_by_tokens_takes_batches_until_there_are_enough(tmp_path):
    trainer_for(task := Regression(batch=2), tmp_path, max_epochs=1, accumulate_tokens=9).run()
    steps = {}
    for step, ids in task.seen:
        steps.setdefault(step, []).append(sum(1 + int(key) % 3 for key in ids))
    *whole, last = steps.values()
    assert len(whole) >= 3 and all(sum(step[:-1]) < 9 <= sum(step) for step in whole)
    assert sum(map(sum, [*whole, last])) == 39


def first_change(tmp_path, task, **settings):
    """Each weight's change in one step of plain SGD at a rate of 1."""
    before = {name: weight.detach().clone() for name, weight in task.model.named_parameters()}
    plain = {"optimizer": {"name": "sgd", "momentum": 0, "weight_decay": 0}, "clip_norm": 0}
    trainer = trainer_for(task, tmp_path, **{"lr": 1, "schedule": CONSTANT} | plain | settings)
    trainer.learner.take_step()
    return {name: weight.detach() - before[name] for name, weight in task.model.named_parameters()}


def test_modules_have_rates_and_value_clipping_of_their_own(tmp_path):
    plain = first_change(tmp_path, Regression())
    scaled = first_change(tmp_path, Regression(), lr_factors={"0": 0.5, "0.bias": 3})
    clipped = first_change(tmp_path, Regression(), clip_value=0.01, clip_value_in=["3"])
    for name, factor in {"0.weight": 0.5, "0.bias": 3, "3.weight": 1}.items():
        torch.testing.assert_close(scaled[name], factor * plain[name])
    torch.testing.assert_close(clipped["3.weight"], plain["3.weight"].clamp(-0.01, 0.01))
    assert clipped["0.weight"].equal(plain["0.weight"]) and plain["0.weight"].abs().max() > 0.01
    with pytest.raises(StapesError, match=r"train\.lr_factors: the model has no '7'"):
        trainer_for(Regression(), tmp_path, lr_factors={"7": 2})


def test_the_rate_grows_with_the_root_of_the_batch(tmp_path):
    trainer = trainer_for(
        Regression(batch=2), tmp_path, schedule=CONSTANT, accumulate=2, reference_batch=16
    )
    trainer.learner.take_step()
    assert trainer.learner.lr == pytest.approx(0.02 * (4 / 16) ** 0.5)


def test_after_the_switch_a_step_is_plain_sgd(tmp_path):
    switched = {"optimizer": {"weight_decay": 0}, "sgd": {"from_epoch": 1, "lr_factor": 0.25}}
    after_switch, plain = (first_change(tmp_path, Regression(), **s) for s in (switched, {}))
    torch.testing.assert_close(after_switch["0.weight"], 0.25 * plain["0.weight"])


def test_loss_scaling_saves_gradients_that_float16_would_lose(tmp_path):
    tiny = {0: 1e-8}  # below the smallest float16
    half = first_change(tmp_path, scaled_at(Regression(), tiny), precision="fp16", lr=1e8)
    full = first_change(tmp_path, Regression())
    torch.testing.assert_close(half["0.weight"], full["0.weight"], atol=5e-3, rtol=0)
    assert full["0.weight"].abs().max() > 0.05


def test_a_precision_is_used_when_asked_for(tmp_path):
    for precision, dtype in (
        ("bf16", torch.bfloat16),
        ("fp16", torch.float16),
        ("fp32", torch.float32),
    ):
        task, seen = Regression(), []
        task.model.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output.dtype))
        trainer_for(task, tmp_path, precision=precision).learner.take_step()
        assert seen == [dtype]


def test_an_unknown_metric_is_refused_before_training(tmp_path):
    with pytest.raises(StapesError, match="Choose from: loss"):
        trainer_for(Regression(), tmp_path, metric="bleu")


def test_the_rate_warms_up_holds_and_decays(tmp_path):
    schedule = {"warmup": 0.2, "hold": 0.3}
    trainer_for(
        Regression(),
        tmp_path,
        max_epochs=2,
        lr=1,
        log={"every_steps": 1},
        faults={"explosion_factor": 0},
        schedule=schedule,
    ).run()
    expected = [0.25, 0.75, 1, 1, 1, 0.9, 0.7, 0.5, 0.3, 0.1]
    assert [entry["lr"] for entry in logged(tmp_path, "train")] == pytest.approx(expected)


def test_steps_equal_a_plain_adamw_loop_with_clipping(tmp_path):
    task, plain = Regression(), Regression()
    settings = {"optimizer": {"betas": (0.5, 0.7), "weight_decay": 0.3}, "clip_norm": 0.4}
    trainer_for(task, tmp_path, max_epochs=1, schedule=CONSTANT, **settings).run()

    groups = [
        {"params": [weight], "weight_decay": 0.3 * (weight.dim() > 1)}
        for weight in plain.model.parameters()
    ]
    optimizer, stream = torch.optim.AdamW(groups, 0.02, (0.5, 0.7)), plain.streams["main"]
    for batch in map(stream.load, stream.epoch_batches(0, 1)):
        errors = (plain.model(batch.inputs) - batch.targets)[:, 0]
        squared = (errors.square() * batch.weights).sum() / batch.weights.sum()
        (squared + 0.3 * errors.abs().mean()).backward()
        torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 0.4)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(weights_of(task), weights_of(plain))
