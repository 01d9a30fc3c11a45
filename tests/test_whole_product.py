"""Slow tests of what a user installs and first runs."""

import json
import sys

import pytest

from helpers import ROOT, TINY_RECIPE, run, stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.batching.data import SpeechData
from stapes.bundle import Blueprint
from stapes.config import parse_overrides
from stapes.families.transducer.task import TransducerTask
from stapes.pipeline.graph import Experiment
from stapes.pipeline.params import Params
from stapes.text.vocabulary import Vocabulary
from stapes.training.learner import Learner
from stapes.training.world import World

pytestmark = pytest.mark.slow


def test_an_installed_wheel_makes_a_project_where_both_engines_work(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    [wheel] = tmp_path.glob("dist/*.whl")  # built from the source archive, so that is whole too
    target = tmp_path / "site"
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel
    )
    installed = {"PYTHONPATH": str(target)}
    where = run(
        sys.executable, "-c", "import stapes.resources as r; print(r.TEMPLATE)", env=installed
    )
    assert where.stdout.startswith(str(target))

    project = tmp_path / "project"
    run("stapes", "init", project, env=installed)
    (project / "recipes/tiny.yaml").write_text(TINY_RECIPE.replace("epochs: 2", "epochs: 1"))
    (project / "params.yaml").write_text("recipe: tiny\n")
    run("snakemake", "--cores", "1", cwd=project, env=installed)
    assert "Reusing the finished run" in run("dvc", "repro", cwd=project, env=installed).stdout
    assert (project / "dvc_outs/report.html").is_file()


@pytest.mark.timeout(1500)
def test_the_default_recipe_learns_the_embedded_corpus(tmp_path):
    assert stapes("init", tmp_path) == 0
    run("snakemake", "--cores", "1", "train_rnnt", cwd=tmp_path)
    metrics = json.loads((tmp_path / "exp/embedded/rnnt/metrics.json").read_text())
    assert metrics["test"]["wer"] <= 10


def test_the_full_size_recipe_takes_steps_on_librispeech(real_data, tmp_path):
    settings = "batch.seconds=16 train.lr=3e-4 train.schedule.warmup=0"
    overrides = parse_overrides([settings], "test")
    params = Params(corpus=str(real_data / "LibriSpeech"), out=tmp_path, overrides=overrides)
    experiment, stages = (
        Experiment(params, "rnnt_librispeech"),
        ("prepare", "features", "cmvn", "vocab"),
    )
    experiment.write_settings()
    assert [stapes(*experiment.arguments(stage)) for stage in stages] == [0] * 4
    data, features, cmvn, vocab = (experiment.outputs(stage)[0] for stage in stages)

    recipe, vocabulary = experiment.recipe, Vocabulary.load(vocab)
    model = Blueprint(recipe, vocabulary, CmvnStatistics.load(cmvn)).build_model()
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == 76
    speech = SpeechData(data, FeatureStore(features), vocabulary, recipe.batch, recipe.augment)
    task = TransducerTask(model, recipe.model, recipe.loss, speech)
    learner, losses = Learner(task, recipe.train, World()), []
    for _ in range(6):
        learner.take_step()
        losses.append(learner.meter.window.take())
    assert all(losses[-1][term] < losses[0][term] / 2 for term in ("transducer", "simple", "ctc"))
