"""Whole experiments through `stapes.train`, with every stage in this process, which is quick."""

import json
import os
from contextlib import contextmanager

import pytest
import torch

from helpers import AS_WORKER, TINY_RECIPE, spoken_rows, stapes, write_kaldi
from stapes import train
from stapes.errors import StapesError
from stapes.pipeline import direct
from stapes.training.interrupts import Paused

QUICK_RECIPE = TINY_RECIPE.replace("24}", "8, speeds: [1]}").replace("[]}\n", "[], beam: 1}\n")
QUICK_RECIPE = QUICK_RECIPE.replace("auto: [], beam: 1", "auto: []") + "export: {formats: []}\n"


def _run_here(job):
    job.write_settings()
    job.log_file.unlink(missing_ok=True)
    status = stapes(*job.arguments, f"--record={job.record_file}", f"--log={job.log_file}")
    if status:
        raise (Paused if status == Paused.exit_status else StapesError)(f"{job.stage} stopped")


@contextmanager
def lab_in(folder, utterances=12):
    """Work in `folder`, which gets a corpus `calls` and a recipe `tiny.yaml`."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AS_WORKER.items():
            patch.setenv(name, value)
        patch.setattr(direct, "_run", _run_here)
        patch.chdir(folder)
        if not os.path.exists("calls"):
            write_kaldi(folder / "calls", spoken_rows(utterances))
            (folder / "tiny.yaml").write_text(QUICK_RECIPE)
        yield
    torch.set_flush_denormal(False)  # the worker turns it on


def finish(name, settings="", corpus="calls"):
    return train("tiny.yaml", corpus, name=name, settings=settings)


def pause(name, settings="", epochs=1):
    with pytest.raises(Paused):
        finish(name, f"{settings} train.job.epochs={epochs}")


def printed_by(capsys, *arguments):
    capsys.readouterr()
    assert stapes(*arguments) == 0
    return capsys.readouterr().out


def listed(capsys):
    """What `stapes runs --json` prints, by name."""
    return {row["name"]: row for row in json.loads(printed_by(capsys, "runs", "--json"))}
