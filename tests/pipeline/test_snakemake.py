import json
import os
import time

import pytest
import soundfile
from preloading import ORDINARY
from projects import BEFORE_TRAINING, STAGES, Project

from stapes.pipeline.results import lock_results

pytestmark = pytest.mark.usefixtures("preloaded")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_stage_runs_and_then_exactly_what_changed(tmp_path):
    project = Project.create(tmp_path)
    project.environment = ORDINARY  # the first run is just as a user's
    assert project.snakemake() == STAGES
    project.environment = {}
    metrics = json.loads((project.results / "metrics.json").read_text())
    assert metrics["test"]["wer_low"] <= metrics["test"]["wer"] <= metrics["test"]["wer_high"]
    assert metrics["dev"]["words"] > 0
    assert f"WER {metrics['test']['wer']:.2f}%" in project.output.partition("(100%) done")[2]
    for name in ("model/model.safetensors", "export/model.pt", "test.hyp", "report.html"):
        assert (project.results / name).stat().st_size

    assert project.snakemake("-n", "--config", "set=train.lr=1e-3") == STAGES - BEFORE_TRAINING
    assert project.snakemake("-n", "--config", "set=name=other") == STAGES - BEFORE_TRAINING
    assert project.snakemake() == set()  # and those dry runs changed nothing
    beam = ("--config", "set=decode.beam=2")
    assert project.snakemake(*beam) == {"bundle", "export", "decode", "score", "report"}
    assert project.exported_beam == 2
    assert "decode" in project.snakemake("-n")  # going back is a change too

    # So is going over to a vocabulary that is older than the model.
    other = ("--config", "set=vocab.type=bpe")
    assert project.snakemake(*other, "--until", "vocab") == {"resolve", "vocab"}
    now = time.time()
    for path in project.results.rglob("*"):
        os.utime(path, (now, now))
    assert project.snakemake("-n", *other) == STAGES - BEFORE_TRAINING

    # One transcript edited: the vocabulary and what follows rebuild; the features are reused.
    archives, weights = project.times("shared/archives/**/*.ark"), project.weights
    [manifest] = project.root.glob("shared/*/data/train.jsonl")
    first = json.loads(manifest.read_text().splitlines()[0])
    project.edit(project.corpus / "text", first["text"], "zebra")
    project.snakemake("--until", "bundle")
    assert "zebra" in (project.results / "model/tokens.txt").read_text()
    assert project.weights != weights
    assert archives and project.times("shared/archives/**/*.ark") == archives

    samples, rate = soundfile.read(first["audio"])
    soundfile.write(first["audio"], samples[::-1], rate)
    assert project.snakemake("-n") == STAGES
    project.snakemake("--until", "features")
    assert len(project.times("shared/archives/**/*.ark").keys() - archives.keys()) == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("set=train.max_epoch=3", "Did you mean 'train.max_epochs'?"),
        ("corpus=no/such/folder", "corpus 'no/such/folder' does not exist"),
        ("corpsu=an4", "Did you mean 'corpus'?"),
        ("set=vocab.size=5000 vocab.type=bpe", "Set vocab.size to"),
    ],
)
def test_a_mistake_stops_the_run_before_training(tmp_path, config, message):
    project = Project.create(tmp_path)
    assert "train" not in project.snakemake("--config", config, check=False)
    assert message in project.output and "Traceback" not in project.output


def test_with_no_target_it_builds_the_recipe_in_params(tmp_path):
    planned = Project.create(tmp_path).run("snakemake", "-n")
    assert "rule report:" in planned and "tiny/report.html" in planned


def test_two_runs_cannot_write_one_results_folder(tmp_path):
    project = Project.create(tmp_path)
    with lock_results(project.results):
        assert project.snakemake("--config", "set=train.seed=1", check=False) == set()
    assert "another run is writing here" in project.output


def test_names_that_look_like_numbers_stay_as_typed(tmp_path):
    project = Project.create(tmp_path)
    project.corpus.rename(project.folder / "2024_01")
    project.snakemake("-n", "--config", "corpus=2024_01", "name=007", "out=1e3")
    assert "1e3/2024_01/007/report.html" in project.output
