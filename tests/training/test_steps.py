"""What makes up one step: micro-batches, accumulation, clipping and the loss scale."""

import pytest
import torch
from toy_tasks import (
    CONSTANT,
    Killed,
    Recurrent,
    Regression,
    killed_at,
    logged,
    scaled_at,
    short_of_memory,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.recipe import load_recipe

SGD = {"optimizer": {"name": "sgd", "momentum": 0, "weight_decay": 0}, "schedule": CONSTANT}


def sizes_seen(task):
    return [len(ids) for _, ids in task.seen]


def test_the_dry_run_finds_what_fits_and_the_global_batch_stays(tmp_path):
    def tight():
        return short_of_memory(Regression(batch=10), 3, "forward")

    trainer_for(roomy := Regression(batch=10), tmp_path / "roomy", **SGD).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(tight(), 3), tmp_path, rehearse=True, **SGD).run()
    trainer_for(resumed := tight(), tmp_path, rehearse=True, **SGD).run()
    assert sizes_seen(resumed) == [3, 3, 2, 2] * 4  # and so no step ran out of memory first
    torch.testing.assert_close(weights_of(resumed), weights_of(roomy))


def test_a_model_that_carries_state_keeps_its_batches_whole(tmp_path):
    trainer = trainer_for(short_of_memory(Recurrent(), 2, "forward"), tmp_path, rehearse=True)
    trainer.run()
    assert trainer.learner.main_loader.micro_batches == 1
    with pytest.raises(StapesError, match="carries state"):
        trainer_for(Recurrent(), tmp_path / "split", micro_batches=2).run()


def test_auto_keeps_the_global_batch_of_a_recipe_that_has_one():
    recipe = load_recipe("rnnt_librispeech", "batch.seconds=auto")
    assert (recipe.batch.seconds, recipe.train.auto) == (2400, ())
    assert recipe.train.micro_batches == "auto"


@pytest.mark.parametrize(("batches", "tokens", "steps"), [(2, 99, 3), (4, 1, 5), (1, 99, 1)])
def test_a_step_ends_at_whichever_limit_comes_first(tmp_path, batches, tokens, steps):
    settings = {"accumulate": batches, "accumulate_tokens": tokens, "max_epochs": 1}
    assert trainer_for(Regression(), tmp_path, **settings).run()[-1].step == steps


def test_clip_norm_can_cover_some_modules_only(tmp_path):
    def changes(**settings):
        trainer_for(task := Regression(), tmp_path, lr=1, **SGD, **settings).learner.take_step()
        return (weights_of(task) - weights_of(Regression())).split([3 * 8 + 8, 8 + 1])

    free, clipped = changes(clip_norm=0), changes(clip_norm=0.01, clip_norm_in=["3"])
    assert clipped[0].equal(free[0]) and free[1].norm() > 0.1
    torch.testing.assert_close(clipped[1], 0.01 * free[1] / free[1].norm())


def test_the_loss_scale_stays_between_its_floor_and_its_ceiling(tmp_path, monkeypatch):
    monkeypatch.setattr("stapes.training.optim.loss_scale.GROWTH_INTERVAL", 2)
    task = scaled_at(Regression(), dict.fromkeys((3, 4, 5, 6), 1e9))
    limits = {"precision": "fp16", "min_loss_scale": 128, "max_loss_scale": 512}
    trainer_for(task, tmp_path, log={"every_steps": 1}, **limits).run()
    scales = [entry["loss_scale"] for entry in logged(tmp_path, "train")]
    assert scales == [512] * 3 + [256] + [128] * 4 + [256] * 2 + [512] * 5
