"""`stapes clean`: it frees space, changes no result, and costs no training."""

import os
import random
import re
import shutil
import signal
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from lab import finish, lab_in, listed, pause, printed_by
from projects import essence

from helpers import files_in, stapes
from stapes.training.callbacks.monitor import Monitor
from stapes.training.interrupts import Paused

EPOCHS = 3
VARIANTS = {
    "plain": f"train.max_epochs={EPOCHS}",
    "wide": f"train.max_epochs={EPOCHS} features.bins=12",
    "half": f"train.max_epochs={EPOCHS} prepare.train_share=0.5",
}


def disk_use(folder):
    stats = (file.lstat() for file in Path(folder).rglob("*") if file.is_file())
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


@pytest.fixture
def lab(tmp_path):
    with lab_in(tmp_path):
        yield Path("exp/calls")


def test_it_frees_what_a_dry_run_said_and_leaves_the_users_files(lab, capsys):
    finish("a", "features.bins=12")
    [old_run], [old_features] = lab.glob("runs/*/"), lab.glob("shared/features-*")
    results = finish("a").folder
    mine = [old_run / "notes.txt", old_features / "features/mine.ark", lab / "shared/plot.png"]
    mine += [results / "train/mine.safetensors", lab / "shared/archives/notes.txt"]
    mine += [lab / "shared/archives/mine.ark", old_run / "epoch-2-pruned.safetensors"]
    for file in mine:
        file.write_text("mine")
    made = essence(results)
    for options in ((), ("--all",)):
        before, size = files_in(lab), disk_use(lab)
        promised = printed_by(capsys, "clean", "--dry-run", *options)
        assert files_in(lab) == before and "features" in promised and "finished runs" in promised
        said = printed_by(capsys, "clean", *options)
        [kilobytes] = re.findall(r"Freed (\d+) kB", said)
        assert f"would free {kilobytes} kB" in promised
        assert int(kilobytes) == round((size - disk_use(lab)) / 1e3) > 0
        assert (old_run / "checkpoint.safetensors").exists() == (not options)
    assert {*old_run.iterdir(), *files_in(old_features)} == {*mine[::6], "features/mine.ark"}
    assert all(file.read_text() == "mine" for file in mine) and essence(results) == made
    assert "Freed 0 kB" in printed_by(capsys, "clean", "--all")


def test_by_default_nothing_has_to_run_again_and_a_finished_run_can_go_on(lab, capsys):
    finish("a")
    checkpoints = {*lab.glob("runs/*/*.safetensors")}
    printed_by(capsys, "clean")
    assert {*lab.glob("runs/*/*.safetensors")} == checkpoints
    finish("a")
    assert capsys.readouterr().err == ""
    finish("a", "train.extra.epochs=1")
    assert "Continuing the finished run" in capsys.readouterr().err


def test_a_live_run_is_left_alone(lab, capsys, monkeypatch):
    finish("a", "features.bins=12")
    said = []

    def on_validation_end(self, point, samples):
        [live] = (row["folder"] for row in listed(capsys).values() if row["state"] == "running")
        before = files_in(live).keys(), files_in(lab / "shared").keys()
        said.append(printed_by(capsys, "clean", "--all"))
        assert before[0] - {"status.json"} <= files_in(live).keys()
        assert before[1] == files_in(lab / "shared").keys()

    monkeypatch.setattr(Monitor, "on_validation_end", on_validation_end)
    finish("b")
    assert len(said) == 2 and "is in use, and was left alone" in said[0]


def test_weights_that_another_experiment_starts_from_are_kept(lab, capsys):
    finish("a", "train.seed=1")
    [run] = lab.glob("runs/*/")
    pause("b", settings := f"train.warm_start.path={run}/checkpoint.safetensors")
    finish("a")
    printed_by(capsys, "clean", "--all")
    finish("b", settings)
    assert "Resuming after step" in capsys.readouterr().err


def test_so_are_those_that_a_paused_run_on_another_corpus_started_from(lab, capsys):
    finish("a", "train.seed=1")
    [run] = lab.glob("runs/*/")
    shutil.copytree("calls", "others")
    with pytest.raises(Paused):
        finish("b", f"train.warm_start.path={run} train.job.epochs=1", "others")
    finish("b", corpus="others")  # now only the paused run itself says what it began from
    finish("a")
    printed_by(capsys, "clean", "--all")
    finish("b", f"train.warm_start.path={run}", "others")
    assert "Resuming after step" in capsys.readouterr().err


def test_a_damaged_result_keeps_its_run_and_a_linked_folder_is_cleaned(lab, capsys):
    (finish("a").folder / "train/training.json").write_text("")
    lab.rename("elsewhere")
    lab.symlink_to("../elsewhere")
    said = printed_by(capsys, "clean", "--all")
    assert "training.json is damaged" in said and "Freed 0 kB" not in said
    finish("a")
    assert "Reusing the finished run" in capsys.readouterr().err
    assert stapes("clean", "calls") == 1 and "has no runs" in capsys.readouterr().err


def killed_during(work, operations):
    """Do the work in a child, which is killed as it renames or deletes its n-th file."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    counter, status, victim = count(), 1, os.getpid()
    for name in ("replace", "unlink"):

        def doomed(*given, original=getattr(os, name), **more):  # noqa: B008
            if next(counter) == operations:
                os.kill(victim, signal.SIGKILL)
            return original(*given, **more)

        setattr(os, name, doomed)
    try:
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with lab_in(tmp_path_factory.mktemp("undisturbed")):
        return {name: essence(finish(name, VARIANTS[name]).folder) for name in VARIANTS}


@pytest.mark.slow
@pytest.mark.xdist_group("clean")
@pytest.mark.parametrize("seed", range(int(os.environ.get("STAPES_TEST_CLEANS", 4))))
def test_cleaning_among_runs_pauses_and_kills_changes_and_repeats_nothing(
    undisturbed, lab, seed, monkeypatch
):
    rng, journal, kills = random.Random(seed), Path("epochs.txt").absolute(), Counter()

    def clean():
        assert stapes("clean", *rng.choice([(), ("--all",), ("--all",)])) == 0

    def on_validation_end(self, point, samples, original=Monitor.on_validation_end):
        with journal.open("a") as file:
            print(self.status.name, file=file)
        original(self, point, samples)
        if action == "pause":
            assert stapes("pause", self.status.name) == 0
        if rng.random() < 0.3:
            clean()

    monkeypatch.setattr(Monitor, "on_validation_end", on_validation_end)
    finished = set()
    for _ in range(10):
        name, action = (
            rng.choice([*VARIANTS]),
            rng.choice(["run", "pause", "pause", "kill", "kill"]),
        )
        print(action, name)
        if action == "run":
            finish(name, VARIANTS[name])
            finished.add(name)
        elif action == "pause":
            with suppress(Paused):
                finish(name, VARIANTS[name])
        else:
            work = lambda: finish(name, VARIANTS[name])  # noqa: B023, E731
            kills[name] += killed_during(work, rng.randrange(200))
            finished.discard(name)  # it may have been between two stages
        if rng.random() < 0.3:
            killed_during(clean, rng.randrange(12))
        else:
            clean()
        assert all(essence(lab / name) == undisturbed[name] for name in finished)
    action = "run"
    for name, settings in VARIANTS.items():
        assert essence(finish(name, settings).folder) == undisturbed[name]
    # A kill alone may cost the epoch that it interrupts.
    trained = Counter(journal.read_text().split())
    assert all(EPOCHS <= trained[name] <= EPOCHS + kills[name] for name in VARIANTS), trained
    assert len([*lab.glob("runs/*/")]) == len(VARIANTS)
