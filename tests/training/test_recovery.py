"""A run whose files of weights are damaged ends as one that was never interrupted."""

from functools import partial

import pytest
from ranks import as_two_ranks
from toy_tasks import (
    Killed,
    Recurrent,
    Regression,
    before_step,
    killed_at,
    logged,
    scaled_at,
    trainer_for,
    weights_of,
)

from stapes.errors import StapesError
from stapes.io.tensor_files import load_state, save_state
from stapes.training import checkpoints
from stapes.training.distributed.world import join_world

SETTINGS = {
    "max_epochs": 6,
    "best_from_epoch": 6,  # so that each epoch before that ends with a best checkpoint
    "ema": 0.9,
    "keep": {"last": 1, "best": 2},
    "log": {"every_steps": 2, "mllog": True, "histogram_epochs": 0},
}


def overwritten(change):
    """In place, so that a hard link to the file is damaged with it."""
    return lambda file: file.write_bytes(change(file.read_bytes()))


DAMAGE = {
    "truncated": overwritten(lambda whole: whole[: len(whole) // 2]),
    "empty": overwritten(lambda whole: b""),
    "zeroed end": overwritten(lambda whole: whole[:-64] + bytes(64)),
    "another step": overwritten(lambda whole: whole.replace(b'step\\": 20', b'step\\": 21')),
    "missing": lambda file: file.unlink(),
}


def outcome(folder):
    """All that a run leaves, but for times."""
    kinds = ("train", "dev", "rollback", "reload")
    steps = [
        (e["step"], e.get("gradient_norm"), e.get("loss")) for k in kinds for e in logged(folder, k)
    ]
    events = [line.split('"key"')[1] for line in (folder / "mllog.txt").read_text().splitlines()]
    epochs = {file.name: file.read_bytes() for file in folder.glob("epoch-*")}
    return steps, events, epochs, sorted(file.name for file in folder.iterdir())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    trainer_for(task := Regression(dropout=0.3), folder, **SETTINGS).run()
    return weights_of(task), outcome(folder)


@pytest.fixture
def cut(tmp_path):
    with pytest.raises(Killed):
        trainer_for(killed_at(Regression(dropout=0.3), 22), tmp_path, **SETTINGS).run()
    assert (tmp_path / "checkpoint.safetensors").samefile(tmp_path / "best-train-20.safetensors")
    return tmp_path


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(checkpoints.log, "warning", lambda text, *parts: lines.append(text % parts))
    return lines


@pytest.mark.parametrize("damage", DAMAGE)
def test_it_goes_on_from_the_latest_whole_checkpoint_and_says_so(damage, cut, whole, warnings):
    DAMAGE[damage](cut / "checkpoint.safetensors")
    trainer_for(task := Regression(dropout=0.3), cut, **SETTINGS).run()
    step = 20 if damage == "missing" else 15
    assert task.seen[0][0] == step
    assert "checkpoint.safetensors is" in warnings[0] and f"best-train-{step}" in warnings[-1]
    assert weights_of(task).equal(whole[0]) and outcome(cut) == whole[1]


def test_with_nothing_whole_it_starts_again(cut, whole, warnings):
    for file in cut.glob("*.safetensors"):
        DAMAGE["empty"](file)
    trainer_for(task := Regression(dropout=0.3), cut, **SETTINGS).run()
    assert task.seen[0][0] == 0 and "starts again" in warnings[-1]
    assert weights_of(task).equal(whole[0]) and outcome(cut) == whole[1]


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(cut):
    state = load_state(file := cut / "checkpoint.safetensors")
    save_state(file, state | {"version": 99})
    with pytest.raises(StapesError, match="Upgrade Stapes"):
        trainer_for(Regression(), cut, **SETTINGS).run()
    assert file.exists()


def damaged_once(task, step, files):
    done = []

    def damage():
        if not done:
            done.extend(map(DAMAGE["zeroed end"], files()))

    return before_step(task, {step: damage})


@pytest.mark.parametrize(("pattern", "again_from"), [("best-train-15*", 10), ("best-train-*", 0)])
def test_a_rollback_makes_its_damaged_checkpoint_again(pattern, again_from, tmp_path):
    def exploding():
        return scaled_at(Regression(dropout=0.3), {17: 1e4})

    trainer_for(sound := exploding(), tmp_path / "whole", **SETTINGS).run()
    task = damaged_once(exploding(), 16, lambda: (tmp_path / "cut").glob(pattern))
    trainer_for(task, tmp_path / "cut", **SETTINGS).run()
    assert [step for step, _ in task.seen] == [*range(18), *range(again_from, 30)]
    assert weights_of(task).equal(weights_of(sound))
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_a_disk_that_damages_it_every_time_ends_the_run(tmp_path):
    damage = {16: lambda: DAMAGE["empty"](tmp_path / "best-train-15.safetensors")}
    task = before_step(scaled_at(Regression(), {17: 1e4}), damage)
    with pytest.raises(StapesError, match=r"best-train-15\.safetensors: .* Check the disk"):
        trainer_for(task, tmp_path, **SETTINGS).run()


def test_a_plateau_makes_the_best_epoch_again_if_that_is_gone(tmp_path):
    settings = {"lr": 1, "max_epochs": 6, "schedule": {"name": "plateau", "reload_best": True}}
    trainer_for(sound := Regression(), tmp_path / "whole", **settings).run()
    [reload, *_] = logged(tmp_path / "whole", "reload")
    lost = [tmp_path / "cut" / f"epoch-{reload['from_epoch']}.safetensors"]
    task = before_step(Regression(), {reload["step"] - 1: lambda: lost and lost.pop().unlink()})
    trainer_for(task, tmp_path / "cut", **settings).run()
    assert not lost and weights_of(task).equal(weights_of(sound))


def test_two_ranks_recover_together(tmp_path):
    def work():
        def make():
            return scaled_at(Recurrent(dropout=0.3), {17: 1e4})

        cut = tmp_path / "cut"
        with join_world() as world:
            trainer_for(sound := make(), tmp_path / "whole", world, **SETTINGS).run()
            with pytest.raises(Killed):
                trainer_for(killed_at(make(), 12), cut, world, **SETTINGS).run()
            world.run_on_rank0(lambda: DAMAGE["truncated"](cut / "checkpoint.safetensors"))
            task = damaged_once(make(), 16, lambda: cut.glob("best-*") if world.is_rank0 else [])
            steps = []
            before_step(task, {step: partial(steps.append, step) for step in range(30)})
            trainer_for(task, cut, world, **SETTINGS).run()
        return weights_of(task).equal(weights_of(sound)), steps

    rank0, rank1 = as_two_ranks(work)
    assert rank0 == rank1 == (True, [*range(5, 18), *range(30)])
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
