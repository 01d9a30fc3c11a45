"""What every family must do on a GPU."""

import math

import pytest
import torch
from small_recipes import BY_HEART, CASES, FALLS, RECIPES, batches_of, experiment_for, last_weights

from benchmarks.gpu import stand_in
from helpers import stapes
from stapes.bundle import Bundle
from stapes.corpus.manifest import read_split
from stapes.inference.sets import decode_set
from stapes.io.files import read_json
from stapes.recipe.stored import recipe_for_bundle
from stapes.recognition.inputs import input_of
from stapes.training.run_folder import Training

PRECISIONS = ("fp32", "bf16", "fp16")


def in_each_precision():
    """The stand-in is slow, so there each recipe has one precision, and only its defaults."""
    is_stand_in = torch.cuda.get_device_name() == stand_in.NAME
    for index, case in enumerate(CASES):
        recipe, options = case.values
        marks = [pytest.mark.real_gpu] if options else []
        for precision in [PRECISIONS[index % 3]] if is_stand_in or options else PRECISIONS:
            yield pytest.param(
                recipe, options, precision, id=f"{case.id or recipe}-{precision}", marks=marks
            )


def run_stages(experiment, *stages):
    for stage in filter(experiment.stages.__contains__, stages):
        assert stapes(*experiment.arguments(stage)) == 0


@pytest.mark.parametrize(("recipe", "options", "precision"), [*in_each_precision()])
def test_it_trains_resumes_exactly_and_decodes(
    recipe, options, precision, corpus, tmp_path, worker_in_process, monkeypatch
):
    # From the usual loss scale, all of so few steps would overflow in fp16.
    monkeypatch.setattr("stapes.training.updater.INITIAL_SCALE", 4.0)
    settings = (
        f"train.max_epochs=2 train.precision={precision} train.deterministic=true train.workers=0 "
        f"{options} {batches_of(recipe, 2)} {'decode.iterations=2' * (recipe == 'tacotron2')}"
    )
    straight = experiment_for(recipe, corpus, tmp_path / "straight", settings)
    assert stapes(*straight.arguments("train")) == 0
    paused = experiment_for(recipe, corpus, tmp_path / "paused", f"{settings} train.job.epochs=1")
    assert [stapes(*paused.arguments("train")) for _ in range(2)] == [75, 0]
    assert last_weights(paused) == last_weights(straight)

    training = Training.load(paused.results / "train")
    assert training.record["environment"]["hardware"].endswith(
        f"{torch.cuda.get_device_name()}, {precision}"
    )
    first, last = (point.dev["loss"] for point in (training.history[0], training.history[-1]))
    assert math.isfinite(last) and last != first
    run_stages(paused, "average", "tune", "bundle", "decode", "score")
    assert read_json(paused.results / "metrics.json").keys() >= {"dev", "test"}


@pytest.mark.parametrize("recipe", ["u2pp", "rnnt_lstm", "zipformer_streaming"])
def test_a_stream_is_the_same_as_on_the_cpu(recipe, corpus, tmp_path, worker_in_process):
    experiment = experiment_for(recipe, corpus, tmp_path, "train.max_epochs=1 train.workers=0")
    run_stages(experiment, "train", "average", "tune", "bundle")
    waveform = input_of(read_split(experiment.outputs("prepare")[0], "test")[-1], 16000)
    encoded = []
    for device in ("cuda", "cpu"):
        bundle = Bundle.load(experiment.results / "model")
        bundle.model.to(device)
        stream = bundle.stream(pause_seconds=0)
        for piece in waveform.repeat(2).split(4000):
            stream.accept(piece)
        encoded.append(torch.cat(stream._segment.encoded).cpu())
        stream.close()
    torch.testing.assert_close(*encoded, atol=0.01, rtol=0)  # cuDNN multiplies in TF32


@pytest.mark.real_gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_in_bfloat16_and_then_agrees_with_the_cpu(
    recipe, corpus, tmp_path, worker_in_process
):
    settings = f"{BY_HEART} train.precision=bf16 train.workers=1"
    experiment = experiment_for(recipe, corpus, tmp_path, settings)
    run_stages(experiment, "train", "average", "tune", "bundle")
    first, *_, last = Training.load(experiment.results / "train").history
    measure, factor = FALLS.get(recipe, ("loss", 20))
    assert last.dev[measure] < first.dev[measure] / factor
    if experiment.recipe.spec.outputs_audio:  # a decoder's rounding grows from frame to frame
        return
    utterances, found = read_split(experiment.outputs("prepare")[0], "test"), []
    search = recipe_for_bundle(experiment.results / "model", experiment.recipe).decode
    for device in ("cuda", "cpu"):
        bundle = Bundle.load(experiment.results / "model")
        bundle.model.to(device)
        lists = decode_set(bundle, bundle.searches(search), utterances)
        found.append([own[0] for searches in lists.values() for own in searches.values()])
    for (text, score), (expected_text, expected) in zip(*found, strict=True):
        assert score == pytest.approx(expected, abs=0.05, nan_ok=True)
        assert text == expected_text or experiment.recipe.spec.metric == "perplexity"
