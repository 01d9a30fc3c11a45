"""A pretrained encoder under our heads, through all the stages."""

import shutil

import pytest
import torch
from random_models import random_bundle, saved
from safetensors.torch import load_file
from tiny_published import LICENCE, write_published

from helpers import spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.training.run_folder import Training

QUICK = "train.max_epochs=2 train.precision=fp32 batch.fewest=0 decode.beam=2 average.count=1"
STORED = "model.encoder.trained_layers=1 model.encoder.store_frozen=true augment.speed=0"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_kaldi(tmp_path_factory.mktemp("spoken") / "corpus", spoken_rows(12))


def run_stages(recipe, corpus, out, settings, last="report"):
    overrides = parse_overrides([QUICK, settings], "test")
    experiment = Experiment(Params(corpus=str(corpus), out=out, overrides=overrides), recipe)
    experiment.write_settings()
    for stage in [*experiment.stages][: [*experiment.stages].index(last) + 1]:
        assert stapes(*experiment.arguments(stage)) == 0, stage
    return experiment


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("recipe", "head", "settings"),
    [
        ("ctc_pretrained", "ForCTC", "model.tokenizer=published"),
        slow("ctc_pretrained", "ForCTC", "model.encoder.trained_layers=0"),
        slow("rnnt_pretrained", "ForPreTraining", STORED),
    ],
)
def test_the_bundle_needs_no_source_and_names_its_licence(
    recipe, head, settings, corpus, tmp_path, worker_in_process
):
    source = write_published(tmp_path / "source", head=head)
    published = load_file(source / "model.safetensors")
    settings += f" model.encoder.pretrained={source}"
    experiment = run_stages(recipe, corpus, tmp_path / "exp", settings)
    shutil.rmtree(source)

    bundle = Bundle.load(experiment.results / "model")
    assert bundle.provenance["base"]["licence"] == bundle.blueprint.base.licence == LICENCE
    assert isinstance(bundle.recogniser()(torch.zeros(8000)), str)
    assert "wer" in read_json(experiment.results / "metrics.json")["test"]
    encoder, name = bundle.model.encoder, "wav2vec2.feature_extractor.conv_layers.0.conv.weight"
    assert encoder.conv_layers[0].conv.weight.equal(published[name])
    assert ("vocab" in experiment.stages) != ("model.tokenizer" in settings)


@pytest.mark.slow
def test_our_own_bundle_is_fine_tuned_and_then_not_needed(corpus, tmp_path, worker_in_process):
    saved(old := random_bundle("rnnt"), tmp_path / "old")
    settings = f"model.encoder.pretrained={tmp_path / 'old'} train.layer_decay=0.9"
    experiment = run_stages("rnnt_pretrained", corpus, tmp_path / "exp", settings)
    shutil.rmtree(tmp_path / "old")
    bundle = Bundle.load(experiment.results / "model")
    pairs = zip(bundle.model.encoder.parameters(), old.model.encoder.parameters(), strict=True)
    assert 0 < max((ours - theirs).abs().max() for ours, theirs in pairs) < 0.01


def test_a_changed_model_starts_another_run_and_a_moved_one_does_not(
    corpus, tmp_path, worker_in_process
):
    def run_of(source):
        settings = f"model.encoder.pretrained={source} train.max_epochs=1 train.rehearse=false"
        experiment = run_stages("ctc_pretrained", corpus, tmp_path / "exp", settings, "train")
        return Training.load(experiment.results / "train").record["key"]

    first = run_of(write_published(tmp_path / "here"))
    assert run_of((tmp_path / "here").rename(tmp_path / "there")) == first
    assert run_of(write_published(tmp_path / "there", seed=1)) != first


def test_check_knows_the_models_frames_and_asks_for_a_model(corpus, tmp_path, capsys):
    check = "check", f"--source={corpus}", f"--out={tmp_path}/check.html", "--recipe=ctc_pretrained"
    assert stapes(*check) != 0
    assert "model.encoder.pretrained is empty" in capsys.readouterr().err
    named = f"--set=model.encoder.pretrained={tmp_path}/source model.tokenizer=published"
    write_published(tmp_path / "source")
    assert stapes(*check, named) == 0
    write_published(tmp_path / "source", conv_stride=[20, 2, 80])
    assert stapes(*check, named) != 0
    assert "too short for their transcripts" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings", ["", slow("model.encoder.store_frozen=false model.encoder.trained_layers=1")]
)
def test_speech_is_translated_from_a_published_encoder(settings, tmp_path, worker_in_process):
    rows = spoken_rows(12)
    corpus = write_kaldi(tmp_path / "corpus", rows)
    (corpus / "translation").write_text("".join(f"{r[0]} {r[2].upper()}\n" for r in rows))
    source = write_published(tmp_path / "source")
    published = load_file(source / "model.safetensors")
    settings += f" model.encoder.pretrained={source}"
    experiment = run_stages("translate_speech_pretrained", corpus, tmp_path / "exp", settings)
    shutil.rmtree(source)

    bundle = Bundle.load(experiment.results / "model")
    assert len(bundle.translate([torch.zeros(8000), torch.zeros(10)])) == 2
    scores = read_json(experiment.results / "metrics.json")["test"]
    assert "bleu" in scores and not scores.get("normalisation", {}).get("hypotheses")
    ours = bundle.model.encoder.speech.encoder.layers
    kept = [
        any(weight.shape == theirs.shape and weight.equal(theirs) for theirs in published.values())
        for weight in (next(w for w in ours[n].parameters() if w.dim() == 2) for n in (0, -1))
    ]
    assert kept == [True, "trained_layers" not in settings]
