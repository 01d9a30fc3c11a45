"""Each recipe that says that it trains on a CPU, set up for a corpus of a few utterances."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from real_tasks import task_for
from tiny_parakeet import unhurried_parakeet
from tiny_published import tiny_published
from tiny_whisper import tiny_whisper

from helpers import ROOT, spoken_rows, stapes, write_kaldi
from stapes.config.assignments import parse_overrides
from stapes.io.files import read_json_lines, write_json_lines
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.training.distributed.world import World
from stapes.training.learner import Learner
from stapes.training.run_folder import Training
from stapes.training.weights import Start

RECIPES = [
    path.stem
    for path in sorted(ROOT.glob("recipes/*.yaml"))
    if re.search(r"It\W+trains\W+on\W+a\W+CPU", path.read_text())
]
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
    # So small a flow learns little but the level, which `normalise` would give it at the start.
    "waveglow": "model.width=24 model.layers=1 model.flows=3 batch.seconds=0.2 "
    "batch.segment_seconds=0.1 model.normalise=false model.validation.sigma=0.6 decode.sigma=0.6",
    "denoiser": "model.layers=1 batch.seconds=0.3 batch.segment_seconds=0.15 "
    "augment.steady.tilt_db=0 augment.steady.chance=1 augment.steady.level_db=[-28,-22]",
}
# A recipe that starts from a published model gets a tiny random one, which needs a higher rate.
PUBLISHED = {
    "ctc_pretrained": lambda: (
        f"model.encoder.pretrained={tiny_published('wav2vec2-bert', 'Model')}"
    ),
    "rnnt_pretrained": lambda: f"model.encoder.pretrained={tiny_published('wav2vec2-bert')}",
    "translate_speech_pretrained": lambda: (
        f"model.encoder.pretrained={tiny_published('wav2vec2-bert')}"
    ),
    "parakeet": lambda: f"model.pretrained={unhurried_parakeet()} model.encoder.trained_layers=2",
    "whisper": lambda: f"model.pretrained={tiny_whisper()} prepare.text.language=en",
}
FINE_TUNING_BY_HEART = {
    **dict.fromkeys(
        ("ctc_pretrained", "rnnt_pretrained"),
        "model.encoder.dropout=0 model.encoder.time_masks=0 model.encoder.channel_masks=0 "
        "augment.speed=0 train.lr_factors.encoder=1 train.validation.every=10",
    ),
    "translate_speech_pretrained": "model.encoder.time_masks=0 model.encoder.channel_masks=0",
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


def write_corpus(folder):
    """Four utterances in each split. Each is cut off at its last loud sample."""
    rows = sorted(spoken_rows(24), key=lambda row: len(row[3]))[:12]
    rows = [(*row[:3], row[3][: np.flatnonzero(abs(row[3]) > 0.02)[-1]]) for row in rows]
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


def learner_for(experiment, settings, device="cpu", world=None):
    names = {"data": "prepare", "features": "features", "cmvn": "cmvn", "vocab": "vocab"}
    made = {name: experiment.outputs(s)[0] for name, s in names.items() if s in experiment.stages}
    name = experiment.name
    task, recipe = task_for(SimpleNamespace(**made), f"{common_to(name)} {settings}", name)
    start = Start(frozenset(task.model.state_dict() if name in PUBLISHED else ()))
    return Learner(task, recipe.train, world or World(device=torch.device(device)), start)
