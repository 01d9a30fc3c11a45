"""What every family must do. It takes each recipe that says that it trains on a CPU, as it is."""

import numpy as np
import pytest
import torch
from ranks import as_two_ranks
from small_recipes import (
    BY_HEART,
    CASES,
    FALLS,
    RECIPES,
    batches_of,
    experiment_for,
    last_weights,
    learner_for,
    translated,
    write_corpus,
)
from torch.nn.utils import parameters_to_vector

from helpers import stapes
from stapes import evaluate
from stapes.audio.reading import read_audio
from stapes.bundle import Bundle
from stapes.corpus.manifest import read_split
from stapes.export.torchscript import load_scripted
from stapes.families import FAMILIES
from stapes.io.files import read_json, read_json_lines
from stapes.io.layout import BEFORE
from stapes.recipe import load_recipe
from stapes.recognition.inputs import input_of
from stapes.scoring.metrics import OF_AUDIO
from stapes.training.loop import Trainer
from stapes.training.run_folder import Training

QUICK = {"rnnt"}  # learning by heart takes the others up to a minute each


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("four"))


def test_every_family_has_such_a_recipe():
    assert {load_recipe(name).family for name in RECIPES} == set(FAMILIES)


@pytest.mark.parametrize(
    "recipe",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in RECIPES],
)
def test_it_learns_a_few_utterances_by_heart_and_exports_that(
    recipe, corpus, tmp_path, worker_in_process
):
    experiment = experiment_for(recipe, corpus, tmp_path, BY_HEART)
    for stage in (name for name, stage in experiment.stages.items() if not stage.shared):
        assert stapes(*experiment.arguments(stage)) == 0
    first, *_, last = Training.load(experiment.results / "train").history
    measure, factor = FALLS.get(recipe, ("loss", 20))
    assert last.dev[measure] < first.dev[measure] / factor

    metrics = read_json(experiment.results / "metrics.json")
    if experiment.recipe.spec.fine_tunes_whole_model:
        before = [name for name in metrics if BEFORE in name]
        assert [metrics.pop(name)["wer"] > 50 for name in before] == [True, True]
    assert len(metrics) == 2 * (1 + len(experiment.recipe.decode.also))
    utterances = list(read_split(experiment.outputs("prepare")[0], "test"))
    if "torchscript" in experiment.recipe.spec.export_formats:
        exported = load_scripted(experiment.results / "export/model.pt")
    else:
        exported = Bundle.load(experiment.results / "model").for_inference()
    check = {"wer": check_recogniser, "bleu": check_translator, "perplexity": check_scorer}
    check |= dict.fromkeys(OF_AUDIO, check_speaker)
    check[experiment.recipe.spec.metric](experiment, metrics, exported, utterances)
    headline = metrics["test"][
        "si_sdr_gain" if recipe == "denoiser" else experiment.recipe.spec.metric
    ]
    assert f">{headline:.2f}" in (experiment.results / "report.html").read_text()

    name = experiment.recipe.spec.metric
    evaluated = evaluate(experiment.results / "model", corpus / "train")
    assert evaluated[f"{name}_low"] <= evaluated[name] <= evaluated[f"{name}_high"]
    assert evaluated["rows"] == 4 and not evaluated["rejected"]


def inputs_for(experiment, utterances):
    if experiment.recipe.spec.input != "text":
        return [input_of(utterance, 16000) for utterance in utterances]
    return Bundle.load(experiment.results / "model").encode([u.text for u in utterances])


def check_translator(experiment, metrics, exported, utterances):
    assert {scores["bleu"] for scores in metrics.values()} == {100}
    found = exported.translate(inputs_for(experiment, utterances))
    assert found == [translated(utterance.text) for utterance in utterances]


def check_scorer(experiment, metrics, exported, utterances):
    assert metrics["test"]["perplexity"] < 1.6
    [scores] = exported.score_documents([inputs_for(experiment, utterances)])
    expected = -metrics["test"]["tokens"] * np.log(metrics["test"]["perplexity"])
    assert sum(scores) == pytest.approx(expected, abs=0.01)


def check_speaker(experiment, metrics, exported, utterances):
    test, bundle = metrics["test"], Bundle.load(experiment.results / "model")
    if experiment.recipe.spec.metric == "mcd":
        assert test["stopped"] == 100 and 80 < test["length"] < 120 and test["mcd"] < 8
    elif experiment.recipe.spec.metric == "mel_mae":
        assert test["mel_mae"] < 2.5
    else:
        assert test["si_sdr_gain"] > 0.5
    assert (experiment.results / "report.html").read_text().count("<audio") >= 8
    if experiment.recipe.family != "denoiser":  # which is given noise too
        [first, *_], [written, *_] = utterances, read_json_lines(experiment.results / "test.hyp")
        reads = experiment.recipe.family == "tacotron"
        made = exported(bundle.encode([first.text])[0] if reads else input_of(first, 16000))
        written = read_audio(experiment.results / written["audio"])[0]
        assert made.clamp(-1, 1).numpy() == pytest.approx(written, abs=1e-3)


def check_recogniser(experiment, metrics, exported, utterances):
    assert {name: scores["wer"] for name, scores in metrics.items()} == dict.fromkeys(metrics, 0)
    waveforms, texts = inputs_for(experiment, utterances), [u.text for u in utterances]
    assert exported.transcribe(waveforms) == texts
    if not experiment.recipe.model.encoder.why_not_streamable():
        check_that_closing_gives_the_last_word(experiment, waveforms, texts)


def check_that_closing_gives_the_last_word(experiment, waveforms, texts):
    bundle, partials = Bundle.load(experiment.results / "model"), []
    for waveform, text in zip(waveforms, texts, strict=True):
        stream = bundle.stream(pause_seconds=0)
        partials.append([stream.accept(piece) for piece in waveform.split(777)][-1])
        assert stream.close() == text
    assert any(partials)
    assert partials != texts or not experiment.recipe.decode.chunk  # the last chunk was still open


@pytest.mark.parametrize(("recipe", "options"), CASES)
def test_a_resumed_run_ends_with_the_same_weights(
    recipe, options, corpus, tmp_path, worker_in_process
):
    settings = f"train.max_epochs=3 {options} {batches_of(recipe, 2)}"
    straight = experiment_for(recipe, corpus, tmp_path / "straight", settings)
    assert stapes(*straight.arguments("train")) == 0
    paused = experiment_for(recipe, corpus, tmp_path / "paused", f"{settings} train.job.epochs=1")
    assert [stapes(*paused.arguments("train")) != 0 for _ in range(3)] == [True, True, False]
    assert last_weights(paused) == last_weights(straight)


def published_weights_that_stay(trainer):
    """Copies of those that no checkpoint stores, since the published model has them."""
    weights, stored = trainer.task.model.state_dict(), trainer.learner.weights.names.values()
    return {name: weights[name].clone() for name in weights.keys() - stored}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the ranks share a CPU")
@pytest.mark.parametrize(("recipe", "options"), CASES)
def test_two_ranks_learn_as_one_model(recipe, options, corpus, tmp_path, monkeypatch):
    batches = batches_of(recipe, 3)  # so one rank may idle
    if recipe == "whisper":  # joining utterances would vary the number of steps
        batches += " loss.joined_share=0 loss.long_form_share=0"
    settings = f"train.max_epochs=4 {options} {batches} train.schedule.warmup=0"
    experiment, ends, run = experiment_for(recipe, corpus, tmp_path, settings), [], Trainer.run

    def watched(trainer, *facts):
        before = published_weights_that_stay(trainer)
        ends.append(parameters_to_vector(trainer.task.model.parameters()).detach())
        history = run(trainer, *facts)
        ends.append(parameters_to_vector(trainer.task.model.parameters()).detach())
        torch.testing.assert_close(published_weights_that_stay(trainer), before, rtol=0, atol=0)
        if trainer.settings.lora.rank:
            adapted = {name for name in trainer.task.model.state_dict() if "base_layer" in name}
            assert adapted and adapted <= before.keys()
        return history

    monkeypatch.setattr(Trainer, "run", watched)
    leader, follower = as_two_ranks(lambda: (stapes(*experiment.arguments("train")), *ends))
    assert leader[0] == follower[0] == 0
    assert leader[2].equal(follower[2]) and not leader[2].equal(leader[1])
    first, *_, last = Training.load(experiment.results / "train").history
    assert last.step == 8 and last.dev["loss"] < first.dev["loss"]


@pytest.mark.parametrize(("recipe", "options"), CASES)
def test_bfloat16_gives_nearly_the_same_loss(recipe, options, corpus, tmp_path):
    experiment = experiment_for(recipe, corpus, tmp_path, options)
    losses = []
    for precision in ("fp32", "bf16"):
        settings = f"{options} train.precision={precision} train.optimizer.name=adamw"
        results = learner_for(experiment, settings).take_step()
        assert all(result.applied for result in results)
        losses.append(results[0].loss)
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
