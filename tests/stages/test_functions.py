"""The stages as Python functions, called as from a notebook."""

import os
from pathlib import Path

import pytest

from helpers import TINY_RECIPE, run, spoken_rows, stapes, write_kaldi
from stapes.config import settings_file_tree
from stapes.config.assignments import to_yaml
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.recipe import Recipe, load_recipe, recipe_names
from stapes.recipe.origin import Origin
from stapes.runs.definition import training_origin
from stapes.stages.average import average
from stapes.stages.check import check
from stapes.stages.cmvn import cmvn
from stapes.stages.decode import decode
from stapes.stages.export import export
from stapes.stages.features import features
from stapes.stages.prepare import prepare
from stapes.stages.report import report
from stapes.stages.score import score
from stapes.stages.train import train
from stapes.stages.vocab import vocab


def test_a_corpus_goes_through_every_stage_function(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    corpus = write_kaldi(tmp_path / "corpus", spoken_rows(12))
    Path("tiny.yaml").write_text(TINY_RECIPE)
    recipe = load_recipe("tiny.yaml", "train.max_epochs=1 decode.beam=1")

    checked = check(corpus, "check.html", recipe)
    assert prepare(corpus, "data", recipe)["kept"] == checked["kept"] == 12
    assert features("data", "features", recipe).settings == recipe.features
    assert cmvn("features", "cmvn.json", recipe).overall.bins == 24
    assert vocab("data", "vocab", recipe).kind == "word"
    inputs = {"features": "features", "cmvn": "cmvn.json", "vocab": "vocab"}
    environment = dict(os.environ)
    finished = train("data", "results/train", recipe, **inputs)
    assert [epoch.epoch for epoch in finished.history] == [1] and os.environ == environment
    assert average(finished.folder, "results/model", recipe) == [1]
    assert export("results/model", "data", "results/export")["torchscript"]["differing"] == 0
    hypotheses = decode("results/model", "data", "results", splits="test")
    scores = score("data/test.jsonl", hypotheses["test"], "results/metrics.json")
    assert read_json(Path("results/metrics.json")) == {"test": scores["test"].metrics}
    report("results", "data", "results/report.html")
    assert f"{scores['test'].metrics['wer']:.2f}%" in Path("results/report.html").read_text()
    assert not capsys.readouterr().out

    options = [f"--{name}={path}" for name, path in inputs.items()]
    options += ["--data=data", "--out=results/train", "--recipe=tiny.yaml"]
    assert stapes("train", *options, "--set=train.max_epochs=1") == 0
    assert "Reusing the finished run" in capsys.readouterr().err

    Path("notes").mkdir()
    (mine := Path("notes/mine.txt")).write_text("mine")
    for call, message in (
        (lambda: train("data", "notes", recipe, **inputs), "holds other files"),
        (lambda: average(finished.folder, "notes"), "holds other files"),
        (lambda: export("results/model", "data", "notes"), "holds other files"),
        (lambda: score("data/test.jsonl", hypotheses["test"], mine), "may be your own work"),
        (lambda: score("data/test.jsonl", mine, mine, overwrite=True), "is an input"),
        (lambda: report("results", "data", mine), "may be your own work"),
        (lambda: vocab("data", mine / "vocab", recipe), "Check the path"),
        (lambda: decode("results/model", "data", "x", load_recipe("u2pp")), "the recipe u2pp is"),
        (lambda: score("data/test.jsonl", hypotheses["test"], metric="cer"), "Did you mean 'wer'"),
    ):
        with pytest.raises(StapesError, match=message):
            call()
    assert [*Path("notes").iterdir()] == [mine] and mine.read_text() == "mine"


@pytest.mark.parametrize("name", recipe_names())
def test_the_workers_copy_of_a_recipe_makes_the_same_request(name, tmp_path):
    recipe = load_recipe(name).keeping_enough()
    settings = settings_file_tree(recipe, [*Recipe.model_fields]) | recipe.note_for_training()
    (file := tmp_path / "settings.yaml").write_text(to_yaml(settings))
    copy = load_recipe(file)
    copy.check_for_training()
    assert copy == recipe
    assert training_origin(copy, Origin.asked) == training_origin(recipe, Origin.asked)


def test_check_imports_torchaudio_only_if_its_version_is_suspect(tmp_path):
    program = """
import sys
from importlib import metadata
from stapes.cli import main

sys.modules["torchaudio"] = None  # so importing it fails
for versions in ({"torch": "2.13.0+cpu", "torchaudio": "2.11.0+cpu"}, {"torchaudio": "2.11.0"}):
    metadata.version = lambda name: versions.get(name, "2.13.0+cpu")
    main(["check", "--source=nowhere"])
    print("torch" in sys.modules, flush=True)
"""
    first, loaded_first, second, loaded_second = run(
        "python", "-c", program, cwd=tmp_path
    ).stdout.splitlines()
    assert "nowhere" in first and loaded_first == "False"
    assert "Install a matching pair" in second and loaded_second == "True"
