"""A researcher's week under Snakemake, with a quiet terminal, and from a notebook."""

import json
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from projects import PlainProject, essence

from helpers import ENVIRONMENT, ROOT, run, spoken_rows, stapes, wait_for, write_kaldi
from stapes.corpus.manifest import read_split
from stapes.runs.listing import list_runs
from stapes.scoring.transcripts import read_transcripts

pytestmark = pytest.mark.slow

QUIET = {"STAPES_VERBOSE": ""}


@pytest.fixture
def project(tmp_path):
    project = PlainProject.create(tmp_path)
    project.environment = project.environment | QUIET
    return project


def test_three_variants_are_paused_used_compared_cleaned_resumed_and_handed_over(project, tmp_path):
    project.set("train.max_epochs", 40)
    sweep = ["snakemake", "--cores", "1", "train_tiny", "--config"]
    sweep += ["sweep=train.lr=2e-3,5e-3,1e-2", "set=augment.hiss=0", "name=v"]
    with (log := tmp_path / "log").open("w") as stream:
        engine = subprocess.Popen(
            sweep, cwd=project.folder, env=ENVIRONMENT | QUIET, stdout=stream, stderr=stream
        )

    def training():
        assert engine.poll() is None, log.read_text()
        runs = list_runs(project.root) if project.root.exists() else []
        return next((run.name for run in runs if run.epoch >= 1), None)

    paused = wait_for(training, 300)
    assert stapes("pause", paused, project.root) == 0
    assert engine.wait(500) == 1
    printed = log.read_text()
    assert "Error" not in printed and "error" not in printed.replace("errors", "")
    assert printed.count("stapes: paused: ") == 1 and "stapes: paused" in printed.splitlines()[-2]

    rows = {row["name"]: row for row in json.loads(project.run("stapes", "runs", "--json"))}
    others = sorted(rows.keys() - {paused})
    assert [rows[name]["state"] for name in (paused, *others)] == ["paused", *["finished"] * 2]
    assert all([*row["differs"]] == ["train.lr"] for row in rows.values())

    write_kaldi(new := project.folder / "new", spoken_rows(4, first=3))
    audio = next(new.glob("wav/*"))
    assert f"{audio}\t" in project.run(
        "stapes", "transcribe", "--model", rows[paused]["folder"], audio
    )
    project.run("stapes", "evaluate", "--model", "exp/calls", "--source", "new")
    assert all(f"exp/calls/{name} " in project.output for name in rows)
    assert "Wrote exp/calls/compare.html" in project.run("stapes", "compare", "exp/calls")
    assert re.search(r"Freed [1-9]", project.run("stapes", "clean"))

    project.run(*sweep)
    assert re.findall(r"\] train (.*)", project.output) == [paused]
    assert "Resuming after step" in project.output
    uninterrupted = project.fresh(f"augment.hiss=0 train.lr={rows[paused]['differs']['train.lr']}")
    winner = project.root / paused
    assert essence(winner)["model/model.safetensors"] == uninterrupted["model/model.safetensors"]

    handed = shutil.copytree(winner / "model", tmp_path / "elsewhere/model")
    test, reported = (
        read_split(winner / "references", "test"),
        read_transcripts(winner / "test.hyp"),
    )
    shutil.rmtree(project.root)
    [command] = re.findall(r"stapes transcribe .*", (handed / "README.md").read_text())
    words = [*command.split()[:-1], *(utterance.audio for utterance in test)]
    heard = run(*words, cwd=handed, env={"HOME": str(tmp_path / "elsewhere")}).stdout
    assert heard.splitlines() == [f"{u.audio}\t{reported.texts[u.id]}" for u in test]


def test_a_failure_is_shown_once_and_last_with_its_log(project):
    project.set("train.freeze", ["nothing"])
    lines = project.run("snakemake", "--cores", "1", "train_tiny", check=False).splitlines()
    assert [line for line in lines if "nothing" in line] == [lines[-2]]
    assert lines[-2].startswith("stapes: error: train.freeze") and len(lines) < 25
    assert lines[-1] == "The log of train tiny: exp/calls/tiny/logs/train.log"
    assert "nothing" in (project.results / "logs/train.log").read_text()
    [account] = project.folder.glob(".snakemake/log/*.log")
    assert "rule train:" in account.read_text()


def test_the_notebook_runs_and_shares_its_work_with_both_engines(project, monkeypatch):
    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    [choices] = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    choices.source += '\nRECIPE, CORPUS = "tiny", "data/calls"'
    monkeypatch.setenv("STAPES_VERBOSE", "")
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    kernel = NotebookClient(notebook, resources={"metadata": {"path": project.folder}})
    outputs = [out for cell in kernel.execute().cells for out in cell.get("outputs", ())]
    assert "] train tiny" in "".join(out.get("text", "") for out in outputs)
    assert any("image/png" in out.get("data", ()) for out in outputs)

    project.environment["STAPES_VERBOSE"] = "1"
    assert project.snakemake() == set()
    card = (project.results / "model/README.md").read_text()
    project.dvc("repro")
    assert not project.has_trained and "Reusing the finished run" in project.output
    assert (project.results / "model/README.md").read_text() == card
    assert not (project.folder / "dvc_outs/model/README.md").exists()


def test_the_api_raises_a_stages_own_message(project):
    script = (
        "import stapes; stapes.train('tiny', 'data/calls', settings={'prepare.train': ['gone']})"
    )
    last = project.run(sys.executable, "-c", script, check=False).splitlines()[-2:]
    assert "StapesError" in last[0] and "gone" in last[0]
