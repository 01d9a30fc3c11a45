import math

import pytest
import torch
from toy_tasks import (
    CONSTANT,
    Normalised,
    Recurrent,
    Regression,
    before_step,
    logged,
    scaled_at,
    short_of_memory,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.io.tensor_files import load_state

pytestmark = pytest.mark.timeout(60)


@pytest.mark.parametrize("kind", [Normalised, Recurrent])
def test_a_batch_of_nan_changes_nothing(kind, tmp_path):
    learner = trainer_for(task := kind(), tmp_path).learner
    learner.take_step()
    weights, carried = weights_of(task), dict(learner.updater.carried)
    poison = task.model.register_forward_pre_hook(lambda _, inputs: inputs[0] * math.nan)
    assert not learner.take_step()[0].applied
    assert weights_of(task).equal(weights) and learner.updater.carried == carried
    poison.remove()
    assert learner.take_step()[0].applied


def test_only_skips_in_a_row_stop_the_run_and_it_says_why(tmp_path):
    task = scaled_at(Regression(), dict.fromkeys([1, 2, 4, 5, 8, 9, 10], math.inf))
    with pytest.raises(StapesError, match="3 steps in a row were skipped, up to step 11") as caught:
        trainer_for(task, tmp_path, faults={"max_skips": 3}).run()
    assert "term squared, absolute is not finite" in str(caught.value)
    assert ", ".join(task.seen[-1][1]) in str(caught.value)
    assert [entry["step"] for entry in logged(tmp_path, "skip")] == [2, 3, 5, 6, 9, 10]


def test_a_bad_gradient_under_a_finite_loss_is_traced_to_its_weights(tmp_path):
    (task := Regression()).model[0].bias.register_hook(lambda gradient: gradient / 0)
    with pytest.raises(StapesError, match=r"the gradient is not, in 0\.bias, on"):
        trainer_for(task, tmp_path, faults={"max_skips": 1}).run()


def test_overflows_in_float16_lower_the_scale_and_are_no_fault(tmp_path):
    task = scaled_at(Regression(), dict.fromkeys(range(15), 100))
    trainer_for(task, tmp_path, precision="fp16", faults={"max_skips": 1}).run()
    assert len(logged(tmp_path, "skip")) > 3
    assert logged(tmp_path, "train")[-1]["loss_scale"] == 2 ** (16 - len(logged(tmp_path, "skip")))
    assert not weights_of(task).equal(weights_of(Regression()))


@pytest.mark.parametrize("faults", [{}, {"explosion_factor": 0, "max_loss": 50}])
def test_an_explosion_goes_back_to_the_best_weights_and_on_to_the_next_batch(tmp_path, faults):
    weights = {}
    task = scaled_at(Regression(), {7: 1e4})
    before_step(task, {n: lambda n=n: weights.update({n: weights_of(task)}) for n in (5, 7, 8)})
    trainer_for(task, tmp_path, faults=faults).run()
    assert weights[8].equal(weights[5]) and not weights[7].equal(weights[5])
    trainer_for(plain := Regression(), tmp_path / "plain").run()
    assert task.seen == plain.seen


def test_rollbacks_are_bounded(tmp_path):
    task = scaled_at(Regression(), dict.fromkeys([3, 6, 12], 1e4))
    with pytest.raises(StapesError, match=r"exploded at step 13, .* after 2 rollbacks"):
        trainer_for(task, tmp_path, faults={"max_rollbacks": 2}).run()


@pytest.mark.parametrize(("from_epoch", "bests"), [(1, [0, 5]), (2, [5, 10])])
def test_the_checkpoints_with_the_lowest_rolling_loss_are_kept(tmp_path, from_epoch, bests):
    task = scaled_at(Regression(), {step: 1 + step for step in range(15)})
    trainer_for(task, tmp_path, lr=1e-5, best_from_epoch=from_epoch).run()
    assert sorted(load_state(path)["step"] for path in tmp_path.glob("best-train-*")) == bests


def test_a_best_checkpoint_that_its_last_update_ruined_is_given_up(tmp_path):
    trainer = trainer_for(task := Regression(), tmp_path)
    before_step(task, {9: lambda: task.model[3].bias.register_post_accumulate_grad_hook(ruin)})

    def ruin(bias):
        bias.data += 1e3 * (trainer.learner.step == 9)

    assert trainer.run()[-1].dev["loss"] < 1
    assert [entry["to_step"] for entry in logged(tmp_path, "rollback")] == [10, 5]


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"checkpoint": {"every_steps": 1}}, 10),
        ({"checkpoint": {"every_epochs": 0}}, 10),
        ({"faults": {"snapshot_steps": 4}}, 12),
    ],
)
def test_only_settings_in_the_runs_key_decide_where_a_rollback_goes(tmp_path, settings, step):
    task = scaled_at(Regression(), {n: 0.5**n for n in range(13)} | {13: 1e4})
    trainer_for(task, tmp_path, **settings).run()
    assert [entry["to_step"] for entry in logged(tmp_path, "rollback")] == [step]


def test_a_dev_batch_too_large_for_memory_is_halved(tmp_path):
    tasks = Regression(), short_of_memory(Regression(), 1, "forward")
    roomy, tight = (trainer_for(t, tmp_path).learner.validate(bool, len)[0] for t in tasks)
    assert tight == pytest.approx(roomy)


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_batch_too_large_for_memory_is_taken_in_pieces(tmp_path, phase):
    settings = {"accumulate": 2, "schedule": CONSTANT}
    trainer_for(roomy := Regression(batch=7), tmp_path / "roomy", **settings).run()
    trainer_for(tight := short_of_memory(Regression(batch=7), 2, phase), tmp_path, **settings).run()
    torch.testing.assert_close(weights_of(tight), weights_of(roomy))


def test_a_real_failure_to_allocate_names_the_example(tmp_path):
    (task := Regression()).model.register_forward_hook(lambda *_: torch.empty(1 << 55))
    first = task.streams["main"].epoch_batches(0, 1)[0][0, 0]
    with pytest.raises(StapesError, match=f"memory ran out on {first} alone"):
        trainer_for(task, tmp_path).run()


def test_the_rehearsal_meets_the_largest_batch_first_and_changes_nothing(tmp_path):
    trainer_for(plain := Normalised(dropout=0.3), tmp_path / "plain").run()
    trainer_for(task := Normalised(dropout=0.3), tmp_path, rehearse=True).run()
    assert weights_of(task).equal(weights_of(plain))
    tokens = [sum(1 + int(key) % 3 for key in ids) for _, ids in task.seen]
    assert task.seen[1:] == plain.seen and tokens[0] == max(tokens[1:6]) > min(tokens[1:6])
