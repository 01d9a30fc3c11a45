"""Sharded optimizer state and FSDP2, on two CPU ranks."""

from itertools import product

import pytest
import torch
from ranks import on_two_ranks, train_on_two
from real_tasks import task_for
from small_recipes import batches_of, experiment_for, learner_for, write_corpus
from toy_tasks import (
    CONSTANT,
    Adversarial,
    Killed,
    Regression,
    killed_at,
    logged,
    short_of_memory,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.training.distributed.sharded_tensors import local_part, whole
from stapes.training.learner import Learner

KINDS = ("optimizer", "full")
SGD = {"optimizer": {"name": "sgd"}, "schedule": CONSTANT}  # it shows any scale of the gradient


@pytest.fixture(scope="module", autouse=True)
def imports_done(tmp_path_factory):
    if torch.cuda.is_available():
        pytest.skip("these ranks share a CPU: run with CUDA_VISIBLE_DEVICES=")
    pytest.importorskip("torch.distributed.optim")
    trainer_for(Regression(), tmp_path_factory.mktemp("warm")).run()


@pytest.mark.parametrize("sharding", KINDS)
@pytest.mark.parametrize("more", [{"clip_norm": 0}, {"clip_norm": 0.3, "micro_batches": 2}])
def test_the_gradient_is_that_of_one_plain_process(tmp_path, sharding, more):
    def make(_=None):  # the last batch leaves a rank idle, and so does the dev set
        return Regression(size=21, batch=10, dev_size=1)

    settings = SGD | more | {"accumulate": 2, "ema": 0.9, "log": {"histogram_epochs": 3}}
    history = trainer_for(plain := make(), tmp_path / "plain", **settings).run()
    first, second = train_on_two(make, tmp_path, sharding=sharding, **settings)
    assert first["weights"].equal(second["weights"])
    torch.testing.assert_close(first["weights"], weights_of(plain))
    assert first["history"][-1].dev == pytest.approx(history[-1].dev, rel=1e-5)
    ours, theirs = (logged(folder, "histograms")[0] for folder in (tmp_path, tmp_path / "plain"))
    assert sum(ours["weights"]["0.weight"]["counts"]) == sum(
        theirs["weights"]["0.weight"]["counts"]
    )


@pytest.mark.parametrize("sharding", KINDS)
def test_it_resumes_exactly_and_also_on_another_number_of_ranks(tmp_path, sharding):
    settings = {"ema": 0.9, "checkpoint": {"every_steps": 7}, "sharding": sharding}

    def on_two(folder, fatal_step=None, dropout=0.0):
        def make(_):
            return killed_at(Regression(dropout=dropout), fatal_step)

        return train_on_two(make, tmp_path / folder, **settings)[0]

    straight = on_two("straight", dropout=0.3)
    on_two("resumed", 8, dropout=0.3)
    resumed = on_two("resumed", 6, dropout=0.3)
    assert resumed["weights"].equal(straight["weights"])
    assert [p.dev for p in resumed["history"]] == [p.dev for p in straight["history"]]

    trainer_for(plain := Regression(), tmp_path / "plain", **settings).run()
    on_two("moved", 8)
    with pytest.raises(Killed):  # one process takes steps 8 to 14
        trainer_for(killed_at(Regression(), 14), tmp_path / "moved", **settings).run()
    moved = on_two("moved")
    assert [step for step, _ in moved["seen"]] == [14]
    torch.testing.assert_close(moved["weights"], weights_of(plain))


@pytest.mark.parametrize(("sharding", "weights"), [("optimizer", 2), ("full", 1)])
def test_the_ranks_hold_each_value_once_between_them(tmp_path, sharding, weights):
    def work(world):
        learner = trainer_for(task := Regression(), tmp_path, world, sharding=sharding).learner
        learner.take_step()
        [part] = learner.updater.optimizers["main"].parts
        moments = (each["exp_avg"] for each in getattr(part, "optim", part).state.values())
        return [sum(local_part(t).numel() for t in ts) for ts in (moments, task.model.parameters())]

    size, by_rank = weights_of(Regression()).numel(), torch.tensor(on_two_ranks(work))
    assert by_rank.sum(0).tolist() == [size, weights * size] and by_rank.all()


def test_muon_and_two_optimizers_can_share_their_state(tmp_path):
    for kind, name in ((Regression, "muon"), (Adversarial, "lamb")):
        settings = {"optimizer": {"name": name}}
        trainer_for(plain := kind(), tmp_path / f"plain-{name}", **settings).run()
        shared, _ = train_on_two(
            lambda _, kind=kind: kind(), tmp_path / name, sharding="optimizer", **settings
        )
        torch.testing.assert_close(shared["weights"], weights_of(plain), atol=1e-4, rtol=0)


def test_a_recogniser_with_an_lstm_learns_the_same_when_fully_sharded(prepared):
    settings = (
        "model.encoder.layers=2 model.encoder.heads=2 model.encoder.dropout=0 model.joiner=8 "
        "model.predictor.type=lstm model.predictor.width=8 model.predictor.dropout=0 "
        "train.optimizer.name=sgd train.freeze_for.encoder.blocks.0=1step train.sharding="
    )

    def work(world):
        found = []
        for sharding in ("none", "full"):
            task, recipe = task_for(prepared, settings + sharding)
            learner = Learner(task, recipe.train, world)
            for _ in range(2):
                learner.take_step()
                dev = learner.validate(bool, len).metrics
            found.append((weights_of(task, whole), dev))
        return found

    for (plain, expected), (sharded, dev) in on_two_ranks(work):
        torch.testing.assert_close(sharded, plain)
        assert dev == pytest.approx(expected, rel=1e-4)


def test_what_cannot_be_sharded_is_refused_with_a_remedy(tmp_path):
    for settings, message in (
        ("train.sharding=full", "muon needs whole tensors. Set train.sharding=optimizer"),
        ("train.sharding=optimizer train.optimizer.name=scaled_adam", "cannot be sharded"),
    ):
        with pytest.raises(StapesError, match=message):
            load_recipe("rnnt", settings)
    for make, message in (
        (lambda _: Adversarial(), "several optimizers"),
        (lambda _: short_of_memory(Regression(), 1, "forward"), "train.micro_batches to 2"),
    ):
        assert all(message in str(e) for e in train_on_two(make, tmp_path, sharding="full"))


@pytest.mark.slow
def test_published_models_and_others_learn_the_same_when_fully_sharded(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    cases = {
        "whisper": "train.lora.rank=2 model.encoder.gradient_checkpointing=true",
        "parakeet": "train.int8=false",
        "zipformer": "",
        "lm_transformer": "",
    }
    experiments = {name: experiment_for(name, corpus, tmp_path, "") for name in cases}

    def work(world):
        found = []
        for name, sharding in product(cases, ("none", "full")):
            settings = f"train.optimizer.name=sgd train.lr=1e-2 {batches_of(name, 2)} {cases[name]}"
            learner = learner_for(
                experiments[name], f"{settings} train.sharding={sharding}", world=world
            )
            norms = [learner.take_step()[0].gradient_norm for _ in range(2)]
            found.append([*norms, learner.validate(bool, len).metrics["loss"]])
        return found

    for found in on_two_ranks(work):
        torch.testing.assert_close(found[1::2], found[::2], rtol=1e-3, atol=0)
