import errno
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from toy_tasks import (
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
    trainer_for,
    weights_of,
)

from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.mixing import Portion
from stapes.batching.speech import SpeechStream
from stapes.errors import StapesError
from stapes.io.tensor_files import load_state
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World
from stapes.training.interrupts import Paused
from stapes.training.loader import ResumableLoader

pytestmark = pytest.mark.timeout(60)


def saved_step(folder):
    return load_state(folder / "checkpoint.safetensors")["step"]


def check_resume(make, tmp_path, **settings):
    """Killed in the middle of the second epoch, one step after a checkpoint."""
    settings |= {"ema": 0.9, "log": {"every_steps": 4}, "checkpoint": {"every_steps": 7}}
    expected = trainer_for(whole := make(), tmp_path / "whole", **settings).run()
    with pytest.raises(Killed):
        trainer_for(killed_at(make(), 8), tmp_path / "cut", **settings).run()
    resumed = killed_at(make(), 6)  # so it cannot have gone further back
    history = trainer_for(resumed, tmp_path / "cut", **settings).run()

    assert weights_of(resumed).equal(weights_of(whole))
    assert not weights_of(whole).equal(weights_of(make()))
    assert [(e.train, e.dev) for e in history] == [(e.train, e.dev) for e in expected]
    entries = [logged(tmp_path / name, "train") for name in ("whole", "cut")]
    first, second = ([(e["step"], e.get("gradient_norm")) for e in log] for log in entries)
    assert first == second


@pytest.mark.parametrize("kind", [Regression, Adversarial, Recurrent, Distilled, Normalised])
def test_any_task_resumes_exactly(kind, tmp_path):
    check_resume(lambda: kind(dropout=0.3), tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"optimizer": {"name": n}}
            for n in ("adam", "sgd", "adadelta", "novograd", "lamb", "muon")
        ),
        {"precision": "fp16"},
        {"precision": "bf16"},
        {"sgd": {"from_epoch": 2}},
        {"accumulate_tokens": 7, "max_epochs": 4},
        {"lr": 0.3, "schedule": {"name": "plateau", "reload_best": True}, "max_epochs": 8},
    ],
    ids=str,
)
def test_any_settings_resume_exactly(settings, tmp_path):
    check_resume(lambda: Regression(dropout=0.3), tmp_path, **settings)


@pytest.mark.parametrize("step", [7, 9])
def test_a_rollback_before_or_after_the_kill_is_the_same(step, tmp_path):
    check_resume(lambda: scaled_at(Regression(dropout=0.3), {step: 1e4}), tmp_path)
    assert len(logged(tmp_path / "cut", "rollback")) == 1


@pytest.mark.parametrize(
    ("checkpoint", "step"),
    [
        ({}, 10),
        ({"every_epochs": 3}, 0),
        ({"every_steps": 4}, 12),
        ({"every_minutes": 1e-9}, 13),
    ],
)
def test_checkpoints_come_by_epoch_step_or_time(tmp_path, checkpoint, step):
    with pytest.raises(Killed):
        trainer_for(killed_at(Regression(), 13), tmp_path, checkpoint=checkpoint).run()
    assert saved_step(tmp_path) == step


def test_a_job_pauses_after_its_epochs(tmp_path):
    with pytest.raises(Paused, match="saved at step 10"):
        trainer_for(Regression(), tmp_path, job={"epochs": 2}).run()
    assert len(trainer_for(Regression(), tmp_path, job={"epochs": 1}).run()) == 3


def test_jobs_with_no_time_at_all_still_get_there(tmp_path):
    trainer_for(whole := Regression(), tmp_path / "whole", max_epochs=2).run()
    for _ in range(10 + 2 - 1):  # steps and validations
        trainer = trainer_for(Regression(), tmp_path / "cut", max_epochs=2)
        trainer.interrupts.deadline = 0
        with pytest.raises(Paused, match="time is up"):
            trainer.run()
    trainer_for(task := Regression(), tmp_path / "cut", max_epochs=2).run()
    assert not task.seen and weights_of(task).equal(weights_of(whole))


def test_a_signal_does_not_wait_for_the_end_of_validation(tmp_path):
    trainer, calls = trainer_for(task := Regression(), tmp_path), []
    task.validate = lambda batch: (
        calls.append(trainer.interrupts.note("SIGTERM")) or Regression.validate(task, batch)
    )
    with pytest.raises(Paused, match="SIGTERM"):
        trainer.run()
    assert (len(calls), saved_step(tmp_path), trainer.history) == (1, 5, [])
    assert [epoch.step for epoch in trainer_for(Regression(), tmp_path).run()] == [5, 10, 15]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), Killed()])
def test_the_last_whole_checkpoint_outlives_a_failed_write(tmp_path, monkeypatch, fault):
    settings = {"checkpoint": {"every_steps": 2}}
    trainer_for(whole := Regression(), tmp_path / "whole", **settings).run()
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2])
        monkeypatch.setattr("stapes.io.files._tidy", lambda *_: None)  # a kill cleans nothing up
        raise fault

    task = before_step(
        Regression(), {7: lambda: monkeypatch.setattr(Path, "write_bytes", write_half)}
    )
    with pytest.raises((StapesError, Killed), match=r"free space|^$"):
        trainer_for(task, tmp_path / "cut", **settings).run()
    monkeypatch.undo()
    assert saved_step(tmp_path / "cut") == 6 and list(tmp_path.glob("cut/.*.partial"))
    trainer_for(resumed := Regression(), tmp_path / "cut", **settings).run()
    assert weights_of(resumed).equal(weights_of(whole))
    assert not list(tmp_path.glob("cut/.*.partial"))


@pytest.mark.timeout(30)
def test_resuming_late_in_a_million_rows_loads_only_the_next_batch(monkeypatch):
    every = np.arange(10**6)
    source = SimpleNamespace(frames=np.random.default_rng(0).integers(100, 1600, (len(every), 1)))
    stream = SpeechStream(
        [], source, None, [Portion(every, len(every))], 0 * every, 0 * every,
        UtteranceBatchSettings(seconds=200), AugmentSettings(tempo=0.1), 10,
    )  # fmt: skip
    loaded = []
    monkeypatch.setattr(
        SpeechStream, "load", lambda _, rows: loaded.append(rows) or SimpleNamespace(counts={})
    )
    loader = ResumableLoader(stream, TrainSettings(), World())
    loader.seek(3, taken := int(0.95 * len(loader.batches)))
    loader.next_step()
    assert [rows.tolist() for rows in loaded] == [stream.epoch_batches(0, 3)[taken].tolist()]
