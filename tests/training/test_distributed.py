import math
from collections import Counter
from functools import partial

import pytest
import torch
from ranks import on_two_ranks, train_on_two
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from toy_tasks import (
    CONSTANT,
    Adversarial,
    Distilled,
    Killed,
    Normalised,
    Recurrent,
    Regression,
    before_step,
    killed_at,
    logged,
    scaled_at,
    short_of_memory,
    trainer_for,
    weights_of,
)

from stapes.io.tensor_files import load_weights
from stapes.training.distributed.world import World
from stapes.training.interrupts import Paused

SGD = {"optimizer": {"name": "sgd"}, "schedule": CONSTANT, "clip_norm": 0}  # it shows any scale


@pytest.fixture(scope="module", autouse=True)
def imports_done(tmp_path_factory):
    if torch.cuda.is_available():
        pytest.skip("these ranks share a CPU: run with CUDA_VISIBLE_DEVICES=")
    trainer_for(Regression(), tmp_path_factory.mktemp("warm")).run()


@pytest.mark.parametrize("kind", [Regression, Adversarial])
def test_one_batch_accumulation_and_two_ranks_agree(tmp_path, kind):
    # 21 examples leave a last batch of one, on which a rank has nothing to do.
    trainer_for(large := kind(size=21, batch=10), tmp_path / "large", **SGD).run()
    first, second = train_on_two(lambda _: kind(size=21, batch=10), tmp_path / "two", **SGD)
    assert first["weights"].equal(second["weights"])
    torch.testing.assert_close(first["weights"], weights_of(large))
    if kind is Regression:
        both, _ = train_on_two(lambda _: kind(size=21, batch=5), tmp_path, accumulate=2, **SGD)
        torch.testing.assert_close(both["weights"], weights_of(large))


def test_five_batches_accumulated_by_two_give_equal_steps_and_each_example_once(tmp_path):
    ranks = train_on_two(lambda _: Regression(), tmp_path, accumulate=2, max_epochs=1)
    assert [[step for step, _ in rank["seen"]] for rank in ranks] == [[0, 0, 1, 1, 2]] * 2
    seen = Counter(key for rank in ranks for _, ids in rank["seen"] for key in ids)
    assert seen == Counter(map(str, range(20)))


def test_gradients_are_exchanged_once_in_a_step(tmp_path):
    def work(world):
        learner, calls = trainer_for(Regression(), tmp_path, world, accumulate=3).learner, []

        def count(_, bucket):
            calls.append(bucket.index())
            return allreduce_hook(None, bucket)

        learner.updater.reducers["main"].ddp.register_comm_hook(None, count)
        learner.take_step()
        return calls

    assert on_two_ranks(work) == [[0], [0]]


def test_a_usual_step_pickles_nothing(tmp_path):
    def work(world):
        pickled, gather = [], torch.distributed.all_gather_object
        torch.distributed.all_gather_object = lambda *given: pickled.append(1) or gather(*given)
        counts = {step: lambda: marks.append(len(pickled)) for step in (1, 4)}
        marks = []
        trainer_for(before_step(Regression(), counts), tmp_path, world, max_epochs=1).run()
        return marks

    assert all(0 < first == last for first, last in on_two_ranks(work))


def test_numbers_are_gathered_only_if_they_mean_the_same_on_every_rank():
    def work(world):
        meanings = "same", f"rank {world.rank}", "same" if world.rank else None
        found = [world.gather_numbers(meaning, [world.rank, 0.1]) for meaning in meanings]
        return [*found, world.gather_numbers("too many", range(99))]

    assert on_two_ranks(work) == [[[[0, 0.1], [1, 0.1]], None, None, None]] * 2


def test_an_explosion_names_the_examples_of_both_ranks(tmp_path):
    faults = {"max_rollbacks": 0}
    errors = train_on_two(lambda _: scaled_at(Regression(), {2: 1e5}), tmp_path, faults=faults)
    batch = Regression().streams["main"].epoch_batches(0, 1)[2][:, 0]
    assert all(", ".join(map(str, batch[[0, 2, 1, 3]])) in str(error) for error in errors)


@pytest.mark.parametrize(("kind", "tolerance"), [("fp16", 1e-3), ("bf16", 1e-2)])
def test_compressed_gradients_differ_by_rounding_only(tmp_path, kind, tolerance):
    exact, _ = train_on_two(lambda _: Regression(), tmp_path / "exact", **SGD)
    rough, other = train_on_two(lambda _: Regression(), tmp_path, gradient_compression=kind, **SGD)
    assert rough["weights"].equal(other["weights"])
    assert 1e-6 < (rough["weights"] - exact["weights"]).abs().max() < tolerance


@pytest.mark.parametrize("dev_size", [1, 7])
def test_validation_gives_the_metric_of_one_process(tmp_path, dev_size):
    ranks = train_on_two(lambda _: Normalised(dev_size=dev_size), tmp_path, ema=0.9, max_epochs=1)
    alone = trainer_for(Normalised(dev_size=dev_size), tmp_path / "alone").learner
    alone.load_weights(load_weights(tmp_path / "epoch-1.safetensors"))
    expected = alone.validate(lambda: False, lambda _: None).metrics
    assert [rank["history"][0].dev for rank in ranks] == [expected] * 2


@pytest.mark.parametrize("kind", [Adversarial, Recurrent, Distilled, Normalised])
def test_two_ranks_resume_exactly(tmp_path, kind):
    settings = {"ema": 0.9, "checkpoint": {"every_steps": 7}}
    whole, _ = train_on_two(lambda _: kind(dropout=0.3), tmp_path / "whole", **settings)
    train_on_two(lambda _: killed_at(kind(dropout=0.3), 8), tmp_path, **settings)
    resumed, _ = train_on_two(lambda _: killed_at(kind(dropout=0.3), 6), tmp_path, **settings)
    assert resumed["weights"].equal(whole["weights"])
    assert [epoch.dev for epoch in resumed["history"]] == [epoch.dev for epoch in whole["history"]]


def test_one_process_continues_two_on_the_same_batches(tmp_path):
    trainer_for(whole := Regression(), tmp_path / "whole").run()
    train_on_two(lambda _: killed_at(Regression(), 8), tmp_path, checkpoint={"every_steps": 7})
    trainer_for(resumed := Regression(), tmp_path).run()
    assert resumed.seen == whole.seen[7:]
    torch.testing.assert_close(weights_of(resumed), weights_of(whole))


@pytest.mark.parametrize(("factor", "event"), [(math.nan, "skip"), (1e5, "rollback")])
def test_a_bad_loss_on_one_rank_is_handled_by_both(tmp_path, factor, event):
    first, second = train_on_two(
        lambda rank: scaled_at(Regression(), {7: factor} if rank else {}), tmp_path
    )
    assert first["weights"].equal(second["weights"])
    assert [entry["step"] for entry in logged(tmp_path, event)] == [8]


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_both_ranks_retry_when_one_runs_out_of_memory(tmp_path, monkeypatch, phase, accumulate):
    # A bucket for each weight, so that some are on their way when backward fails.
    small = partial(DistributedDataParallel, bucket_cap_mb=1e-6)
    monkeypatch.setattr("stapes.training.distributed.reducer.DistributedDataParallel", small)
    trainer_for(roomy := Regression(batch=10), tmp_path / "one", accumulate=accumulate, **SGD).run()
    ranks = train_on_two(
        lambda rank: short_of_memory(Regression(batch=10), 2 if rank else 99, phase),
        tmp_path,
        accumulate=accumulate,
        **SGD,
    )
    for rank in ranks:
        torch.testing.assert_close(rank["weights"], weights_of(roomy))


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_both_ranks_name_an_example_that_fits_on_none(tmp_path, phase):
    errors = train_on_two(
        lambda rank: short_of_memory(Regression(), 0 if rank else 9, phase), tmp_path
    )
    culprit = Regression().streams["main"].epoch_batches(0, 1)[0][1, 0]
    assert all(f"memory ran out on {culprit} alone" in str(error) for error in errors)


@pytest.mark.parametrize(("stream", "workers"), [("main", 0), ("main", 1), ("dev", 0)])
def test_a_loader_error_on_rank_1_reaches_both(tmp_path, stream, workers):
    def make(rank):
        def fail(rows):
            raise FileNotFoundError(2, "No such file or directory", "gone.wav")

        task = Regression()
        if rank:
            (task.streams | {"dev": task.dev})[stream].load = fail
        return task

    errors = train_on_two(make, tmp_path, workers=workers)
    assert all(str(error).startswith("gone.wav: No such file") for error in errors)


def test_a_signal_to_one_rank_saves_and_pauses_both(tmp_path):
    def work(world):
        trainer = trainer_for(task := Regression(), tmp_path, world)
        if world.rank:
            before_step(task, {6: lambda: trainer.interrupts.note("SIGUSR1")})
        trainer.run()

    for error in on_two_ranks(work):
        assert isinstance(error, Paused) and "SIGUSR1, so training is saved at step 7" in str(error)


def test_ranks_on_unlike_nodes_resume_together(tmp_path):
    def work(world):
        World.describe = lambda self: f"the node of rank {self.rank}"
        with pytest.raises(Killed):
            trainer_for(killed_at(Regression(), 7), tmp_path, world, rehearse=True).run()
        return len(trainer_for(Regression(), tmp_path, world, rehearse=True).run())

    assert on_two_ranks(work) == [3, 3]
