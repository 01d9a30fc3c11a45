"""Families that differ from ours in their front end and their tokenizer, through every stage."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from other_tokenizers import BlankLast
from torch.nn import functional as F

import stapes as package
from helpers import stapes
from stapes.audio.config import WaveformSettings
from stapes.audio.feature_stream import FeatureStream
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recognition.inputs import input_of

RAW = """\
family: raw_ctc
vocab: {type: word}
model: {encoder: {type: samples}}
batch: {seconds: 8}
augment: {volume_db: 3}
train: {max_epochs: 50, lr: 5e-3, precision: fp32, workers: 0}
average: {choose: last, count: 1}
"""
UNSCRIPTED = """\
family: unscripted
vocab: {type: word}
features: {bins: 24}
model: {encoder: {channels: 8, width: 32, layers: 1, feed_forward: 32}}
train: {max_epochs: 1, precision: fp32}
"""


@pytest.fixture
def plan(prepared, tmp_path, monkeypatch, worker_in_process):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("raw_ctc"), "stapes_plugins")

    def plan(recipe, settings=""):
        Path("recipe.yaml").write_text(recipe)
        overrides = parse_overrides([settings], "test")
        return Experiment(Params(corpus=str(prepared.corpus), overrides=overrides), "recipe.yaml")

    return plan


def run_all(experiment):
    experiment.write_settings()
    for stage in experiment.stages:
        assert stapes(*experiment.arguments(stage)) == 0, stage
    return json.loads((experiment.results / "export/export.json").read_text())


def test_a_family_of_waveforms_learns_without_features_or_cmvn_and_with_its_blank_last(
    plan, prepared
):
    experiment = plan(RAW)
    assert not {"features", "cmvn"} & experiment.stages.keys()
    export = run_all(experiment)
    assert (export["sample_rate"], [*export["formats"]]) == (8000, ["torchscript"])
    assert not (experiment.results / "model/cmvn.json").exists()

    learnt = read_split(experiment.outputs("prepare")[0], "train")[:6]
    for model in ("model", "export/model.pt"):
        transcriber = package.load(experiment.results / model)
        assert [transcriber.transcribe(u.audio).text for u in learnt] == [u.text for u in learnt]
    utterance = learnt[0]
    words = package.load(experiment.results).align(utterance.audio, utterance.text).words
    assert [word.text for word in words] == utterance.text.split()
    assert utterance.duration / 2 < words[-1].end <= utterance.duration + 1e-3
    assert stapes("check", "--source", prepared.corpus, "--recipe", "recipe.yaml") == 0
    assert_it_goes_by_its_tokenizer(experiment, BlankLast(prepared.vocabulary()))


@torch.no_grad()
def assert_it_goes_by_its_tokenizer(experiment, tokenizer):
    folder, train = (
        experiment.results / "model",
        read_split(experiment.outputs("prepare")[0], "train"),
    )
    table = "".join(f"{name} {token}\n" for token, name in enumerate(tokenizer.tokens))
    assert (folder / "tokens.txt").read_text() == table
    assert (experiment.results / "export/units.txt").read_text() == table

    # Token 0 is a word like any other.
    bundle, word = Bundle.load(folder), tokenizer.decode([0])
    utterance = next(u for u in train if word in u.text.split())
    waveform, tokens = input_of(utterance, 8000), tokenizer.encode(utterance.text)
    greedy = bundle.recogniser(beam=1)
    hidden, lengths = bundle.model(*greedy.features_of([waveform]))
    log_probs = bundle.model.ctc(hidden[0]).log_softmax(1)
    assert log_probs.argmax(1).mode().values == tokenizer.blank_id == log_probs.size(1) - 1
    assert greedy(waveform) == utterance.text

    sizes = lengths[0], torch.tensor(len(tokens))
    loss = F.ctc_loss(log_probs, torch.tensor(tokens), *sizes, tokenizer.blank_id, "sum").item()
    [[(text, score)]] = bundle.recogniser(hotwords=[word], hotword_weight=2).nbest([waveform])
    assert (text, score) == (utterance.text, pytest.approx(2 * tokens.count(0) - loss, abs=0.02))
    other = next(u for u in train if word not in u.text.split())
    assert word in bundle.recogniser(hotwords=[word], hotword_weight=30)(input_of(other, 8000))

    # Each word's time covers a frame at which its token is the likeliest.
    words = package.load(folder).transcribe(waveform).words
    assert [timed.text for timed in words] == utterance.text.split()
    for timed, token in zip(words, tokens, strict=True):
        first, end = (round(seconds / bundle.frame_seconds) for seconds in (timed.start, timed.end))
        assert token in log_probs[max(first - 1, 0) : end + 1].argmax(1) and timed.confidence > 0.5
    assert package.load(experiment.results / "export/model.pt").transcribe(waveform).text == text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("features.bins=40", "features.bins does nothing"),
        ("cmvn.scope=speaker", "cmvn.scope does nothing"),
        ("augment.time_masks=2", "augment.time_masks does nothing"),
        ("export.formats=[onnx]", "has only a TorchScript export"),
    ],
)
def test_it_refuses_the_settings_of_features(plan, settings, message):
    with pytest.raises(StapesError, match=message):
        plan(RAW, settings)


def test_a_stream_of_a_waveform_gives_each_sample_once():
    stream, waveform = FeatureStream(WaveformSettings(8000)), torch.randn(100)
    pieces = [stream.accept(piece) for piece in waveform.split([1, 0, 60, 39])]
    pieces.append(stream.accept(torch.zeros(0), last=True))
    assert torch.cat(pieces).equal(waveform[:, None])


def test_a_family_may_take_features_as_they_are_and_have_no_export(plan):
    experiment = plan(UNSCRIPTED)
    assert "features" in experiment.stages and "cmvn" not in experiment.stages
    assert run_all(experiment)["formats"] == {}
    features = torch.randn(1, 9, 24) - 6
    assert (
        Bundle.load(experiment.results / "model")
        .model.cmvn(features, torch.tensor([9]))
        .equal(features)
    )
    with pytest.raises(StapesError, match="has no export"):
        plan(UNSCRIPTED, "export.formats=[torchscript]")
