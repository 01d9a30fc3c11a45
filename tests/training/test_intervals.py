"""When the trainer validates, keeps weights, plots and ends. An epoch here has five steps."""

import json
from itertools import count

import numpy as np
import pytest
from toy_tasks import (
    Killed,
    PointStream,
    Regression,
    before_step,
    killed_at,
    logged,
    scaled_at,
    trainer_for,
    weights_of,
    with_dev_losses,
)

from stapes.errors import StapesError
from stapes.io.tensor_files import load_state
from stapes.recipe import load_recipe
from stapes.training.config import ValidationSettings
from stapes.training.history import best_points
from stapes.training.interrupts import Paused

pytestmark = pytest.mark.timeout(60)


def kept(folder):
    return {path.stem.removeprefix("epoch-") for path in folder.glob("epoch-*")}


@pytest.mark.parametrize(
    ("validation", "steps"),
    [
        ({"every": "4steps"}, [4, 8, 12, 15]),
        ({"every": "0.5epochs"}, [3, 5, 8, 10, 13, 15]),
        ({"every": 2}, [10, 15]),
        ({"every": 0}, [15]),
        ({"from_epoch": 2}, [10, 15]),
        ({"every": "4steps", "from_epoch": 2}, [8, 12, 15]),
        ({"every": "0.5epochs", "from_epoch": 3}, [13, 15]),
    ],
)
def test_validation_follows_its_interval_and_the_last_step(validation, steps, tmp_path):
    trainer_for(usual := Regression(dropout=0.3), tmp_path / "usual").run()
    history = trainer_for(task := Regression(dropout=0.3), tmp_path, validation=validation).run()
    assert [point.step for point in history] == steps
    assert [point.epochs_done for point in history] == [step / 5 for step in steps]
    assert [entry["step"] for entry in logged(tmp_path, "dev")] == steps
    assert weights_of(task).equal(weights_of(usual))


def test_an_interval_has_one_spelling_and_a_bare_fraction_is_refused():
    spellings = ("3epochs", "3", 3.0, "500steps", "0steps", "0.25 epoch")
    intervals = [ValidationSettings(every=given).every for given in spellings]
    assert intervals == [3, 3, 3, "500 steps", 0, "0.25 epochs"]
    for wrong in ("0.5", "-1", "1.5steps", "often"):
        with pytest.raises(StapesError, match=r"like 0.25epochs or 500steps"):
            load_recipe("rnnt", f"train.validation.every={wrong}")


def test_points_inside_an_epoch_compete_and_are_kept(tmp_path):
    task = with_dev_losses(Regression(), [5, 1, 4, 4, 2, 4, 4, 4])
    keep = {"last": 1, "best": 2, "every": "7steps"}
    trainer = trainer_for(task, tmp_path, validation={"every": "2steps"}, keep=keep)
    assert [point.step for point in best_points(trainer.run(), trainer.settings, 2)] == [4, 10]
    assert kept(tmp_path) == {"1-step-4", "2", "3", "2-step-8", "3-step-14"}


def test_patience_counts_validations(tmp_path):
    task = with_dev_losses(Regression(), [3, 1, 2, 2, 0])
    settings = {"validation": {"every": "2steps"}, "stop": {"patience": 2}}
    assert trainer_for(task, tmp_path, **settings).run()[-1].step == 8
    assert trainer_for(killed_at(Regression(), 8), tmp_path, **settings).run()[-1].step == 8


def test_a_plateau_counts_validations_from_the_end_of_the_hold(tmp_path):
    schedule = {"name": "plateau", "warmup": 0, "hold": "1epochs", "factor": 0.5, "cooldown": 1}
    settings = {"validation": {"every": "2steps"}, "log": {"every_steps": 1}, "lr": 1 / 64}
    trainer_for(
        with_dev_losses(Regression(), count()), tmp_path, schedule=schedule, **settings
    ).run()
    rates = [64 * entry["lr"] for entry in logged(tmp_path, "train")]
    assert rates == [1] * 6 + [0.5] * 4 + [0.25] * 4 + [0.125]


def test_a_run_of_so_many_steps_has_its_whole_schedule_however_its_epochs_vary(tmp_path):
    task = Regression()
    task.streams["main"].epoch_batches = lambda seed, epoch: PointStream(
        20 if epoch == 1 else 12
    ).epoch_batches(seed, epoch)
    settings = {
        "max_steps": 16,
        "schedule": {"warmup": 0.25},
        "log": {"every_steps": 1},
        "lr": 1e-2,
    }
    history = trainer_for(task, tmp_path, **settings).run()
    assert [point.step for point in history] == [5, 8, 11, 14, 16]
    expected = np.interp(np.arange(16) + 0.5, [0, 4, 16], [0, 1e-2, 0])
    np.testing.assert_allclose([entry["lr"] for entry in logged(tmp_path, "train")], expected)


def test_an_epoch_that_so_many_steps_never_reach_is_refused():
    recipe = load_recipe("rnnt", "train.max_steps=100 train.best_from_epoch=5")
    recipe.refuse_idle_in_run(steps_per_epoch=20, processes=1)
    with pytest.raises(StapesError, match=r"best_from_epoch does nothing: .* ends with step 100"):
        recipe.refuse_idle_in_run(steps_per_epoch=25, processes=1)


def test_histograms_and_pictures_go_by_steps_without_a_validation(tmp_path):
    task, drawn = Regression(), []
    task.pictures = lambda batch: drawn.append(len(task.seen)) or {}
    trainer_for(
        task, tmp_path, log={"histogram_epochs": "4steps", "picture_epochs": "7steps"}
    ).run()
    assert [entry["step"] for entry in logged(tmp_path, "histograms")] == [4, 8, 12]
    assert drawn == [7, 14]


@pytest.mark.parametrize("every", ["3steps", "0.5epochs", 2])
@pytest.mark.parametrize("fatal_step", [5, 9])
def test_it_resumes_exactly_through_plateaus_and_a_rollback(every, fatal_step, tmp_path):
    def make():
        return scaled_at(Regression(dropout=0.3), {11: 1e4})

    schedule = {"name": "plateau", "warmup": 0, "reload_best": True}
    settings = {"validation": {"every": every}, "schedule": schedule, "ema": 0.9, "lr": 0.3}
    settings |= {"max_steps": 17, "checkpoint": {"every_steps": 5}}
    expected = trainer_for(whole := make(), tmp_path / "whole", **settings).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(make(), fatal_step), tmp_path, **settings).run()
    history = trainer_for(resumed := killed_at(make(), 4), tmp_path, **settings).run()
    assert logged(tmp_path, "rollback") == logged(tmp_path / "whole", "rollback") != []
    assert weights_of(resumed).equal(weights_of(whole))
    assert [(p.step, p.train, p.dev) for p in history] == [
        (p.step, p.train, p.dev) for p in expected
    ]


def test_an_epoch_without_validation_still_ends_a_job_and_is_saved(tmp_path):
    with pytest.raises(Paused, match="step 5"):
        trainer_for(Regression(), tmp_path, validation={"every": 0}, job={"epochs": 1}).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(Regression(), 12), tmp_path, validation={"every": 0}).run()
    assert load_state(tmp_path / "checkpoint.safetensors")["step"] == 10


def test_a_request_to_finish_validates_the_last_step(tmp_path):
    finish = {2: lambda: (tmp_path / "control.yaml").write_text("finish: true")}
    trainer = trainer_for(
        before_step(Regression(), finish), tmp_path, validation={"every": "4steps"}
    )
    assert [point.step for point in trainer.run()] == [4, 5]


def test_extra_epochs_have_the_validations_of_the_run_that_they_continue(tmp_path):
    settings = {"validation": {"every": "4steps"}, "max_epochs": 2}
    longer = settings | {"extra": {"epochs": 1}}
    trainer_for(Regression(), tmp_path, **settings).run()
    continued, whole = (
        [(point.step, point.dev) for point in trainer_for(Regression(), folder, **longer).run()]
        for folder in (tmp_path, tmp_path / "whole")
    )
    assert continued == whole and [step for step, _ in whole] == [4, 8, 10, 12, 15]


def test_mlperfs_epochs_open_and_close_whenever_it_validates(tmp_path):
    settings = {"validation": {"every": "7steps"}, "max_epochs": 2, "log": {"mllog": True}}
    trainer_for(Regression(), tmp_path, **settings).run()
    lines = (tmp_path / "mllog.txt").read_text().splitlines()
    keys = [json.loads(line.removeprefix(":::MLLOG"))["key"] for line in lines]
    assert [key for key in keys if key.startswith("epoch") or key == "eval_accuracy"] == [
        *("epoch_start", "epoch_stop"),
        *("epoch_start", "eval_accuracy", "epoch_stop", "eval_accuracy"),
    ]
