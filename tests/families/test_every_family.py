"""What every family must do. It takes each recipe that says that it trains on a CPU, as it is."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ranks import as_two_ranks
from real_tasks import task_for
from tiny_parakeet import tiny_parakeet
from tiny_published import tiny_published
from tiny_whisper import tiny_whisper
from torch.nn.utils import parameters_to_vector

from helpers import ROOT, spoken_rows, stapes, write_kaldi
from stapes.audio.reading import read_audio
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.export.torchscript import load_scripted
from stapes.families import FAMILIES
from stapes.inference.audio_sets import AudioDecoder
from stapes.inference.sets import decode_set
from stapes.io.files import read_json, read_json_lines, write_json_lines
from stapes.io.layout import BEFORE
from stapes.io.shards import WHOLE
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.recognition.inputs import input_of
from stapes.scoring.metrics import OF_AUDIO
from stapes.training.distributed.world import World
from stapes.training.learner import Learner
from stapes.training.loop import Trainer
from stapes.training.run_folder import Training
from stapes.training.weights import Start

RECIPES = [
    path.stem
    for path in sorted(ROOT.glob("recipes/*.yaml"))
    if re.search(r"It\W+trains\W+on\W+a\W+CPU", path.read_text())
]
QUICK = {"rnnt"}  # learning by heart takes the others up to a minute each
COMMON = "batch.fewest=0 train.precision=fp32 train.rehearse=false"
UNAUGMENTED = " ".join(
    f"augment.{name}=0"
    for name in ("tempo", "warp", "hiss", "colour_db", "frequency_masks", "time_masks_per_second")
)
BY_HEART = (
    f"{UNAUGMENTED} train.lr=1e-2 train.ema=0 train.checkpoint.every_epochs=0 "
    "train.log.histogram_epochs=0 train.log.picture_epochs=0 average.count=1"
)
EPOCHS = {"rnnt_lstm": 80, "lm_lstm": 80, "skip_thought": 60}  # LSTMs need more than the usual 40
EPOCHS |= {"tacotron2": 80, "autoencoder": 60, "autoencoder_adversarial": 60}
EPOCHS |= {"parakeet": 200}  # its tokens are mostly letters, and its lower layers stay random
EPOCHS |= {"ctc_pretrained": 60, "rnnt_pretrained": 100}  # their stems stay random
EPOCHS |= {"whisper": 250}  # its tokens are mostly letters, and its windows vary
EPOCHS |= {"zipformer": 100, "zipformer_streaming": 100}  # their branches start small
EPOCHS |= {"waveglow": 10, "denoiser": 16}  # theirs have many steps
# The dev metric that must fall, and by what factor, where that is not the loss by 20. The others'
# losses were measured to fall 41 times or more.
FALLS = {
    # A squared error of frames, with the prenet's dropout on, does not near zero in these epochs as
    # a cross-entropy does. Measured: 7.6, 6.0 and 6.5.
    **dict.fromkeys(("tacotron2", "autoencoder", "autoencoder_adversarial"), ("loss", 5)),
    "waveglow": ("mel_mae", 1.3),  # its audio starts from fresh noise; measured: 1.5
    "denoiser": ("noise_left", 2),  # the dev set's noise is new to it; measured: 2.6
}
NARROW = {
    "waveglow": "model.width=24 model.layers=1 model.flows=3 batch.seconds=0.2 "
    "batch.segment_seconds=0.1",
    "denoiser": "model.layers=1 batch.seconds=0.3 batch.segment_seconds=0.15 "
    "augment.steady.tilt_db=0 augment.steady.chance=1 augment.steady.level_db=[-28,-22]",
}
# A recipe that starts from a published model gets a tiny random one, which needs a higher rate.
PUBLISHED = {
    "ctc_pretrained": lambda: (
        f"model.encoder.pretrained={tiny_published('wav2vec2-bert', 'Model')}"
    ),
    "rnnt_pretrained": lambda: f"model.encoder.pretrained={tiny_published('wav2vec2-bert')}",
    "parakeet": lambda: f"model.pretrained={tiny_parakeet()} model.encoder.trained_layers=2",
    "whisper": lambda: f"model.pretrained={tiny_whisper()} prepare.text.language=en",
}
FINE_TUNING_BY_HEART = {
    **dict.fromkeys(
        ("ctc_pretrained", "rnnt_pretrained"),
        "model.encoder.dropout=0 model.encoder.time_masks=0 model.encoder.channel_masks=0 "
        "augment.speed=0 train.lr_factors.encoder=1 train.validation.every=10",
    ),
    "parakeet": "model.encoder.dropout=0 model.encoder.time_masks=0 model.predictor_dropout=0 "
    "model.joiner_dropout=0 train.lora.lr_factor=1 augment.trim_db=0 train.validation.every=50 "
    "train.schedule.hold=0.5",
    "whisper": "augment.trim_db=0 loss.joined_share=0 loss.long_form_share=0 train.freeze=[] "
    "train.validation.every=50 train.schedule.hold=0.5",
}
# With the options that carry state, draw at random, or make several updates.
CASES = [
    pytest.param(name, "", marks=[pytest.mark.slow] * name.endswith(("_pretrained", "whisper")))
    for name in RECIPES
]
CASES += [
    pytest.param(
        "ctc_pretrained",
        "train.lora.rank=2 model.encoder.gradient_checkpointing=true",
        id="ctc_pretrained-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "rnnt_pretrained",
        "train.lora.rank=2 model.encoder.trained_layers=1 model.encoder.store_frozen=true "
        "augment.speed=0",
        id="rnnt_pretrained-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "parakeet",
        "train.lora.rank=0 model.encoder.store_frozen=true augment.trim_db=0 loss.omega=0.5",
        id="parakeet-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "whisper",
        "train.lora.rank=2 model.encoder.gradient_checkpointing=true loss.padded_share=0.5 "
        "loss.earlier_text_share=0.5",
        id="whisper-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "las",
        "model.decoder.discourse=true loss.separately=true loss.lm_weight=0.1 vocab.sub1.type=char "
        "model.sub1.layer=1 loss.sub1.attention=0.1 loss.sub1.ctc=0.1",
        id="las-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "tacotron2",
        "vocab.voices=speaker model.voice_width=8 loss.own_frames.value=0.5",
        id="tacotron2-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "waveglow",
        "vocab.voices=speaker model.voice_width=8 model.recompute=true",
        id="waveglow-options",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        "translate",
        "model.encoder.memory=8 model.decoder.memory=8 model.bayesian=true loss.noise_samples=4 "
        "loss.noise_offset=2 loss.mirror_weight=1 loss.reconstruction_weight=1",
        id="translate-options",
        marks=pytest.mark.slow,
    ),
]


def test_every_family_has_such_a_recipe():
    assert {load_recipe(name).family for name in RECIPES} == set(FAMILIES)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Four utterances in each split. Each is cut off at its last loud sample."""
    rows = sorted(spoken_rows(24), key=lambda row: len(row[3]))[:12]
    rows = [(*row[:3], row[3][: np.flatnonzero(abs(row[3]) > 0.02)[-1]]) for row in rows]
    folder = tmp_path_factory.mktemp("four")
    for split, part in (("train", rows[:4]), ("dev", rows[4:8]), ("test", rows[8:])):
        named = [(f"{split}-{key}", "one", text, samples) for key, _, text, samples in part]
        lines = (f"{key} {translated(text)}\n" for key, _, text, _ in named)
        (write_kaldi(folder / split, named) / "translation").write_text("".join(lines))
    return folder


def score_on_the_training_set(data):
    """No corpus can ask for that, so the manifests are edited."""
    rows = read_json_lines(data / "train.jsonl")
    for split in ("dev", "test"):
        renamed = (row | {"id": row["id"].replace("train-", f"{split}-")} for row in rows)
        write_json_lines(data / f"{split}.jsonl", renamed)


def translated(text):
    return " ".join(["so", *text.upper().split()[::-1]])


def common_to(recipe):
    own = load_recipe(recipe)
    words, speeds = (
        "vocab.type=word" * ("vocab" in own.spec.input_stages and not own.spec.outputs_audio),
        "features.speeds=[1]" * own.spec.uses_features,
    )
    tiny = f"{PUBLISHED[recipe]()} train.lr=3e-3" if recipe in PUBLISHED else ""
    return f"{COMMON} {words} {speeds} {NARROW.get(recipe, '')} {tiny}"


def experiment_for(recipe, corpus, out, settings):
    own = load_recipe(recipe)
    if settings.startswith(BY_HEART):
        settings += f" train.max_epochs={EPOCHS.get(recipe, 40)}"
        settings += f" {FINE_TUNING_BY_HEART.get(recipe, '')}"
        settings += " loss.consistency_weight=0" * hasattr(own.loss, "consistency_weight")
        settings += " export.check_utterances=1 decode.iterations=5" * (own.spec.metric == "mcd")
    overrides = parse_overrides([common_to(recipe), settings], "test")
    experiment = Experiment(Params(corpus=str(corpus), out=out, overrides=overrides), recipe)
    experiment.write_settings()
    for stage in (name for name, stage in experiment.stages.items() if stage.shared):
        assert stapes(*experiment.arguments(stage)) == 0
        if stage == "prepare":
            score_on_the_training_set(experiment.outputs(stage)[0])
    return experiment


def batches_of(recipe, examples):
    """Two in an epoch. Running text has no examples, but rows of tokens."""
    if (family := load_recipe(recipe).family) == "lm":
        return "batch.window=4 batch.tokens=12"
    if family in ("waveglow", "denoiser"):  # one segment from each, and all three stages
        stages = "loss.postnet_after=2steps loss.adversary_after=3steps" * (family == "denoiser")
        return f"batch.segment_seconds=1.2 batch.seconds={1.2 * examples} {stages}"
    return f"batch.utterances={examples}"


def last_weights(experiment):
    training = Training.load(experiment.results / "train")
    return (training.folder / training.history[-1].weights_file).read_bytes()


@pytest.mark.parametrize(
    "recipe",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in RECIPES],
)
def test_it_learns_a_few_utterances_by_heart_and_exports_that(
    recipe, corpus, tmp_path, worker_in_process
):
    experiment = experiment_for(recipe, corpus, tmp_path, BY_HEART)
    for stage in (name for name, stage in STAGES.items() if not stage.shared):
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
    if experiment.recipe.spec.export_formats:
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
    names = {"data": "prepare", "features": "features", "cmvn": "cmvn", "vocab": "vocab"}
    made = {name: experiment.outputs(s)[0] for name, s in names.items() if s in experiment.stages}
    losses = []
    for precision in ("fp32", "bf16"):
        settings = (
            f"{common_to(recipe)} {options} train.precision={precision} train.optimizer.name=adamw"
        )
        task, own = task_for(SimpleNamespace(**made), settings, recipe)
        start = Start(frozenset(task.model.state_dict() if recipe in PUBLISHED else ()))
        results = Learner(task, own.train, World(), start).take_step()
        assert all(result.applied for result in results)
        losses.append(results[0].loss)
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_gpu_trains_in_bfloat16_and_then_agrees_with_the_cpu(
    recipe, corpus, tmp_path, worker_in_process
):
    experiment = experiment_for(recipe, corpus, tmp_path, f"{BY_HEART} train.precision=bf16")
    for stage in ("train", "average", "bundle"):
        assert stapes(*experiment.arguments(stage)) == 0
    utterances, found = read_split(experiment.outputs("prepare")[0], "test"), []
    for device in ("cuda", "cpu"):
        bundle = Bundle.load(experiment.results / "model")
        bundle.model.to(device)
        if (
            experiment.recipe.spec.outputs_audio
        ):  # a decoder's rounding grows, so this is only that it runs
            AudioDecoder(bundle, experiment.recipe.decode)(utterances, "test", tmp_path, WHOLE)
            found.append([])
            continue
        lists = decode_set(bundle, bundle.searches(experiment.recipe.decode), utterances)
        found.append([own[0] for searches in lists.values() for own in searches.values()])
    for (text, score), (expected_text, expected) in zip(*found, strict=True):
        assert score == pytest.approx(expected, abs=0.05, nan_ok=True)
        assert text == expected_text or experiment.recipe.spec.metric == "perplexity"
