"""What every family must do. It takes each recipe that says that it trains on a CPU, as it is."""

import re

import numpy as np
import pytest
import torch
from ranks import as_two_ranks
from torch.nn.utils import parameters_to_vector

from helpers import ROOT, spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.config import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.export.torchscript import load_scripted
from stapes.families import family_names
from stapes.files import read_json
from stapes.inference import input_of
from stapes.pipeline.graph import STAGES, Experiment
from stapes.pipeline.params import Params
from stapes.pipeline.recipe import load_recipe
from stapes.training.loop import Trainer
from stapes.training.runs import Training

RECIPES = [
    path.stem
    for path in sorted(ROOT.glob("recipes/*.yaml"))
    if re.search(r"It\W+trains\W+on\W+a\W+CPU", path.read_text())
]
COMMON = "features.speeds=[1] vocab.type=word train.precision=fp32 train.rehearse=false"
UNAUGMENTED = " ".join(
    f"augment.{name}=0"
    for name in ("tempo", "warp", "hiss", "colour_db", "frequency_masks", "time_masks_per_second")
)
BY_HEART = (
    f"{UNAUGMENTED} loss.consistency_weight=0 train.max_epochs=40 train.lr=1e-2 train.ema=0 "
    "train.checkpoint.every_epochs=0 train.log.histogram_epochs=0 average.count=1"
)


def test_every_family_has_such_a_recipe():
    assert {load_recipe(name).family for name in RECIPES} == set(family_names())


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The same four utterances in each split. Each is cut off at its last loud sample."""
    rows = sorted(spoken_rows(24), key=lambda row: len(row[3]))[:4]
    rows = [(*row[:3], row[3][: np.flatnonzero(abs(row[3]) > 0.02)[-1]]) for row in rows]
    folder = tmp_path_factory.mktemp("four")
    for split, gain in (("train", 1), ("dev", 0.999), ("test", 0.998)):  # copies would be rejected
        own = [(f"{split}-{key}", who, text, gain * samples) for key, who, text, samples in rows]
        write_kaldi(folder / split, own)
    return folder


@pytest.fixture(scope="module", params=RECIPES)
def recipe(request):
    return request.param


def experiment_for(recipe, corpus, out, settings):
    overrides = parse_overrides([COMMON, settings], "test")
    experiment = Experiment(Params(corpus=str(corpus), out=out, overrides=overrides), recipe)
    experiment.write_settings()
    for stage in (name for name, stage in STAGES.items() if stage.shared):
        assert stapes(*experiment.arguments(stage)) == 0
    return experiment


def last_weights(experiment):
    training = Training.load(experiment.results / "train")
    return (training.folder / training.history[-1].weights_file).read_bytes()


def test_it_learns_a_few_utterances_by_heart_and_exports_that(
    recipe, corpus, tmp_path, worker_in_process
):
    experiment = experiment_for(recipe, corpus, tmp_path, BY_HEART)
    for stage in (name for name, stage in STAGES.items() if not stage.shared):
        assert stapes(*experiment.arguments(stage)) == 0
    first, *_, last = Training.load(experiment.results / "train").history
    assert last.dev["loss"] < first.dev["loss"] / 20

    metrics = read_json(experiment.results / "metrics.json")
    assert len(metrics) == 2 * (1 + len(experiment.recipe.decode.also))
    assert {name: scores["wer"] for name, scores in metrics.items()} == dict.fromkeys(metrics, 0)
    utterances = list(read_split(experiment.outputs("prepare")[0], "test"))
    waveforms, texts = [input_of(u, 16000) for u in utterances], [u.text for u in utterances]
    assert load_scripted(experiment.results / "export/model.pt").transcribe(waveforms) == texts

    if not experiment.recipe.model.encoder.obstacle_to_streaming():
        check_that_closing_gives_the_last_word(experiment, waveforms, texts)


def check_that_closing_gives_the_last_word(experiment, waveforms, texts):
    bundle, partials = Bundle.load(experiment.results / "model"), []
    for waveform, text in zip(waveforms, texts, strict=True):
        stream = bundle.stream(pause_seconds=0)
        partials.append([stream.accept(piece) for piece in waveform.split(777)][-1])
        assert stream.close() == text
    assert any(partials) and partials != texts


def test_a_resumed_run_ends_with_the_same_weights(recipe, corpus, tmp_path, worker_in_process):
    settings = "train.max_epochs=3 batch.utterances=2"
    straight = experiment_for(recipe, corpus, tmp_path / "straight", settings)
    assert stapes(*straight.arguments("train")) == 0
    paused = experiment_for(recipe, corpus, tmp_path / "paused", f"{settings} train.job.epochs=1")
    assert [stapes(*paused.arguments("train")) != 0 for _ in range(3)] == [True, True, False]
    assert last_weights(paused) == last_weights(straight)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the ranks share a CPU")
def test_two_ranks_learn_as_one_model(recipe, corpus, tmp_path, monkeypatch):
    settings = "train.max_epochs=4 batch.utterances=3 train.schedule.warmup=0"  # one rank may idle
    experiment, ends, run = experiment_for(recipe, corpus, tmp_path, settings), [], Trainer.run

    def watched(trainer, *facts):
        ends.append(parameters_to_vector(trainer.task.model.parameters()).detach())
        history = run(trainer, *facts)
        ends.append(parameters_to_vector(trainer.task.model.parameters()).detach())
        return history

    monkeypatch.setattr(Trainer, "run", watched)
    leader, follower = as_two_ranks(lambda: (stapes(*experiment.arguments("train")), *ends))
    assert leader[0] == follower[0] == 0
    assert leader[2].equal(follower[2]) and not leader[2].equal(leader[1])
    first, *_, last = Training.load(experiment.results / "train").history
    assert last.step == 8 and last.dev["loss"] < first.dev["loss"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_in_bfloat16_and_then_agrees_with_the_cpu(
    recipe, corpus, tmp_path, worker_in_process
):
    experiment = experiment_for(recipe, corpus, tmp_path, f"{BY_HEART} train.precision=bf16")
    for stage in ("train", "average"):
        assert stapes(*experiment.arguments(stage)) == 0
    utterances = list(read_split(experiment.outputs("prepare")[0], "test"))
    waveforms = [input_of(utterance, 16000) for utterance in utterances]
    for device in ("cuda", "cpu"):
        bundle = Bundle.load(experiment.results / "model")
        bundle.model.to(device)
        for recogniser in bundle.recognisers(experiment.recipe.decode).values():
            with torch.inference_mode():
                assert recogniser.transcribe(waveforms) == [u.text for u in utterances]
