"""A project that a release left, under today's code and the ordinary commands.

`stored_project.py` wrote it, with that release's own code. Its corpus is MP3.
"""

import json
import re
import shutil

import pytest
from projects import read_otherwise
from stored_project import every_setting, plain

from helpers import ROOT, run, stapes
from stapes.bundle import Bundle
from stapes.config import former_mark, former_value
from stapes.config.assignments import parse_overrides
from stapes.io.resources import PACKAGE
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.training.run_folder import Training

STORED = ROOT / "tests/stored/project-0.1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TO_THE_END = "train.job.epochs=0"
USERS_RULE = """

rule keep_metrics:
    input:
        "exp/calls/finished/metrics.json",
    output:
        "kept.json",
    shell:
        "cp {input} {output}"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(project := shutil.copytree(STORED / "project", tmp_path / "project"))
    params = project / "params.yaml"
    params.write_text(params.read_text().replace("recipe: rnnt ", "recipe: finished  # mine "))
    with (project / "Snakefile").open("a") as snakefile:
        snakefile.write(USERS_RULE)
    assert stapes("init", "--upgrade", project) == 0
    return project


def assert_ended_as_it_would_have(project, results):
    loss = Training.load(project / "exp" / results / "train").history[-1].dev["loss"]
    assert loss == pytest.approx(EXPECTED["losses"][results], rel=1e-3)


def weights(project):
    return (project / "exp/calls/finished/model/model.safetensors").read_bytes()


def build(recipe, settings=TO_THE_END, corpus="calls.csv", until="train"):
    """As either engine would run the stages, but in this process."""
    overrides = parse_overrides([settings], "")
    asked = Experiment(Params(corpus=corpus, overrides=overrides), recipe)
    for experiment in (*asked.others.values(), asked):
        experiment.write_settings()
        stages = experiment.to_bundle
        for stage in stages[: stages.index(until) + 1] if experiment is asked else stages:
            assert stapes(*experiment.arguments(stage)) == 0


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("preloaded")
def test_snakemake_resumes_the_paused_run_and_keeps_the_finished(project):
    transcribe = ("stapes", "transcribe", "--model=exp/calls/finished/model", "clips")
    assert run(*transcribe).stdout == EXPECTED["said"]
    before, runs = weights(project), sorted(project.glob("exp/calls/runs/*/"))

    targets = ("train_finished", "train_paused", "--config", f"set={TO_THE_END}")
    printed = run("snakemake", "--cores=1", *targets).stdout
    assert printed.count("Migrated the run") == 2
    assert "Resuming after step 2" in printed and "Reusing the finished run" in printed
    assert "epoch 1/" not in printed and sorted(project.glob("exp/calls/runs/*/")) == runs
    assert_ended_as_it_would_have(project, "calls/paused")
    assert weights(project) == before
    assert run(*transcribe).stdout == EXPECTED["said"]
    assert "Nothing to be done" in run("snakemake", "--cores=1", *targets).stdout

    metrics = project / "exp/calls/finished/metrics.json"
    metrics.unlink()
    run("snakemake", "--cores=1", "kept.json", "--config", f"set={TO_THE_END}")
    assert (project / "kept.json").read_text() == metrics.read_text()

    run("git", "init")  # the user's params.yaml names the recipe
    printed = run("dvc", "repro", "train").stdout
    assert "Reusing the finished run" in printed and "Migrated" not in printed


def with_made_up_setting(folder, default):
    """A later Stapes, in which `train.pace` multiplies the rate. It was 1 before it existed."""
    shutil.rmtree(folder, ignore_errors=True)
    package = shutil.copytree(PACKAGE, folder / "src/stapes")
    (folder / "recipes").symlink_to(ROOT / "recipes")
    for name, old, new in (
        ("__init__.py", '__version__ = "', f'__version__ = "{default}.'),
        (
            "training/config.py",
            "    max_epochs: Count",
            f"    pace: Annotated[float, Formerly(1.0)] = {default}\n    max_epochs: Count",
        ),
        (
            "stages/worker.py",
            '{"precision": precision}',
            '{"precision": precision, "lr": recipe.train.lr * recipe.train.pace}',
        ),
    ):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new, 1))
    return {"PYTHONPATH": str(folder / "src")}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_new_setting_and_then_a_new_default_orphan_no_run(project, tmp_path):
    def train(*recipes, settings=""):
        targets = [f"train_{name}" for name in recipes]
        command = ("snakemake", "--cores=1", *targets, "--until=train", "--keep-going")
        return run(*command, "--config", f"set={settings}", env=later, check=False).stdout

    later = with_made_up_setting(tmp_path / "later", default=1)
    printed = train("finished", "paused")
    assert "Resuming after step 2" in printed and "Reusing the finished run" in printed
    assert "saved at step 4" in printed and "Training afresh" not in printed

    later = with_made_up_setting(tmp_path / "later", default=5)
    (project / "exp/calls/finished/records/train.json").unlink()  # else no run is even looked for
    # The run of `text` has seen no Stapes between the first and this one.
    printed = train("finished", "paused", "text", settings=TO_THE_END)
    assert printed.count("Resuming after step") == 2 and "Reusing the finished run" in printed
    assert "Training afresh" not in printed
    for results in ("calls/paused", "calls/text"):
        assert_ended_as_it_would_have(project, results)

    # Whoever asks for the new value by name gets it.
    printed = train("paused", settings=f"train.pace=5 {TO_THE_END}")
    assert "differs in train.pace (1.0 there, 5.0 here)" in printed
    with pytest.raises(AssertionError):
        assert_ended_as_it_would_have(project, "calls/paused")


def test_a_bundle_has_the_former_value_of_a_setting_that_it_lacks():
    text = Bundle.load(STORED / "project/exp/calls/finished/model").blueprint.recipe.prepare.text
    assert text.inner_marks == "split" != type(text)().inner_marks


@pytest.mark.parametrize(
    ("corpus", "recipe"), [("calls", "text"), ("calls", "student"), ("rough", "paused")]
)
def test_other_paused_runs_resume(project, capsys, monkeypatch, worker_in_process, corpus, recipe):
    """Of text; with a teacher and speakers' statistics; on a corpus that now loses a row."""
    read_otherwise(monkeypatch, lambda samples: samples * 0.999)
    build(recipe, corpus=f"{corpus}.csv")
    printed = capsys.readouterr().err
    assert "Resuming after step" in printed and "epoch 1/" not in printed
    assert ("goes on with the data that it began with" in printed) == (corpus == "rough")
    assert_ended_as_it_would_have(project, f"{corpus}/{recipe}")


@pytest.mark.parametrize("manifests", ["kept", "gone"])
def test_runs_are_found_though_their_audio_now_decodes_otherwise(
    project, capsys, monkeypatch, worker_in_process, manifests
):
    if manifests == "gone":
        shutil.rmtree(project / "exp/calls/shared")
    read_otherwise(monkeypatch, lambda samples: samples[:-160] * 0.999)
    build("paused")
    build("finished")
    printed = capsys.readouterr().err
    assert "Resuming after step 2" in printed and "Reusing the finished run" in printed
    if manifests == "kept":
        assert_ended_as_it_would_have(project, "calls/paused")


def test_a_run_is_found_after_single_stages_have_written_over_its_inputs(
    project, capsys, worker_in_process
):
    for stage, output in (("prepare", "data"), ("features", "features")):
        [folder] = project.glob(f"exp/rough/shared/{stage}-*/{output}")
        shutil.copytree(folder, project / output, dirs_exist_ok=True)
    shutil.rmtree(project / "exp/rough/shared")
    learnt_from = ("--data=data", "--features=features", "--cmvn=cmvn.json", "--vocab=vocab")
    for command in (
        ("prepare", "--source=rough.csv", "--out=data"),
        ("features", "--data=data", "--out=features"),
        ("cmvn", "--features=features", "--out=cmvn.json"),
        ("vocab", "--data=data", "--out=vocab"),
        ("train", *learnt_from, "--runs=exp/rough/runs", "--out=train", f"--set={TO_THE_END}"),
    ):
        assert stapes(*command, "--recipe=paused") == 0
    assert "Resuming after step" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change", ["transcript", "audio", "vocab.size=9", "prepare.hold_out=utterances"]
)
def test_a_run_is_not_taken_for_another_request(project, capsys, worker_in_process, change):
    [manifest] = project.glob("exp/calls/shared/*/data/train.jsonl")
    first, second = map(json.loads, manifest.read_text().splitlines()[:2])
    if change == "transcript":
        table = project / "calls.csv"
        table.write_text(table.read_text().replace(first["text"], second["text"]))
    elif change == "audio":  # other samples, of the same length
        clip = project / "clips" / first["audio"].rpartition("/")[2]
        content = bytearray(clip.read_bytes())
        content[len(content) // 2] ^= 0x10
        clip.write_bytes(content)
    build("paused", f"{TO_THE_END} {change if '=' in change else ''}")
    printed = capsys.readouterr().err
    assert "Training afresh" in printed and "epoch 1/3" in printed


def test_each_new_setting_and_each_moved_default_says_what_it_was():
    """Else a stored run or bundle would silently take today's default."""
    released = json.loads((STORED / "defaults.json").read_text())
    for name, field in every_setting():
        if name in released:
            assert plain(former_value(field)) == released[name], name
        elif not former_mark(field):
            # Nothing that was stored has a family, or a type of section, that is itself new.
            owner = re.match(r".*\)|\w+(?=\.(model|loss|decode)\.)", name)
            assert owner and not any(old.startswith(f"{owner[0]}.") for old in released), name
