"""SIGKILL at random moments.

STAPES_TEST_KILLS sets how many kills each case makes, and adds the other two cases.
"""

import os
import random
import shutil
import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from projects import Project

from helpers import ENVIRONMENT, is_alive, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

KILLS = int(os.environ.get("STAPES_TEST_KILLS", 2))
CASES = [("snakemake", 1), ("dvc", 2)]
if "STAPES_TEST_KILLS" in os.environ:
    CASES += [("snakemake", 2), ("dvc", 1)]
COMMANDS = {
    "snakemake": ["snakemake", "--cores", "1", "train_tiny", "--until", "bundle"],
    "dvc": ["dvc", "repro", "--no-run-cache", "bundle"],
}


def victims(engine, kind, rng):
    family = engine.children(recursive=True)
    workers = [p for p in family if "LOCAL_RANK" in p.environ()]
    ranks = [p for p in workers if p.parent() not in workers]
    if kind == "everything" or not ranks:
        return "everything", [engine, *family]
    return kind, [
        {"engine": engine, "launcher": ranks[0].parent(), "rank": rng.choice(ranks)}[kind]
    ]


@pytest.mark.parametrize(("engine", "processes"), CASES)
def test_killed_runs_end_with_the_weights_of_an_uninterrupted_one(engine, processes, tmp_path):
    project, rng = Project.create(tmp_path), random.Random(f"{engine} {processes}")
    project.edit(
        "params.yaml", "  max_epochs: null", "  max_epochs: 30\n  checkpoint: {every_steps: 2}"
    )
    project.edit("params.yaml", "processes: null", f"processes: {processes}")
    command, log = COMMANDS[engine], tmp_path / "log"
    project.run(*command)
    made = project.results if engine == "snakemake" else project.folder / "dvc_outs"
    weights = made / "model/model.safetensors"
    expected, kills, started = weights.read_bytes(), Counter(), []

    def logged_bytes():
        return sum(path.stat().st_size for path in project.root.glob("runs/*/log.jsonl"))

    whole_log = logged_bytes()

    def check_and_start_afresh():
        wait_for(lambda: not any(map(is_alive, started)))  # orphans of a killed engine
        assert weights.read_bytes() == expected
        for folder in (project.root, project.folder / "dvc_outs", project.folder / ".dvc/cache"):
            shutil.rmtree(folder, ignore_errors=True)

    check_and_start_afresh()
    while kills.total() < KILLS:
        with log.open("a") as stream:
            process = psutil.Popen(
                command, cwd=project.folder, env=ENVIRONMENT, stdout=stream, stderr=stream
            )
        in_training = not kills or rng.random() < 0.7
        if in_training:
            goal = logged_bytes() + rng.uniform(0.02, 0.3) * whole_log
            wait_for(lambda: logged_bytes() > goal or process.poll() is not None, 300)  # noqa: B023
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            process.wait(rng.uniform(0, 0.1 if in_training else 10))
        if process.poll() is not None:
            assert process.returncode == 0, log.read_text()[-3000:]
            check_and_start_afresh()
            continue
        with suppress(psutil.Error):  # one ended while it was being looked at: try again
            started += process.children(recursive=True)
            kind = rng.choice(["everything", "launcher", "rank", *["engine"] * bool(kills)])
            kind, chosen = victims(process, kind, rng)
            for victim in chosen:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            kills[f"{kind}, {'training' if in_training else 'at any time'}"] += 1
        process.wait(300)
        # DVC does not write this file atomically. Deleting it is the remedy that the manual gives.
        if (lock := project.folder / ".dvc/tmp/rwlock").exists() and not lock.stat().st_size:
            lock.unlink()
            print("DVC left an empty rwlock")

    project.run(*command)
    assert "Resuming after step" in log.read_text() + project.output
    check_and_start_afresh()
    print(f"{engine}, {processes} processes: {dict(kills)}")
