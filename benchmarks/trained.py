"""A model that has learnt its alignments, for the benchmarks whose speed depends on that."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.fbank import Fbank
from stapes.batching.augment import stretch
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.families.transducer.model import Transducer
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recognition.inputs import input_of

JOINER, VOCABULARY = 512, 500


def build(name: str, settings: str, stages: tuple[str, ...]) -> Experiment:
    """Run stages of rnnt, unfitted, on the embedded corpus. A finished training is reused."""
    overrides = parse_overrides([f"train.auto=[] decode.tune=[] {settings}"], name)
    experiment = Experiment(
        Params(out=Path("exp/benchmarks"), name=name, overrides=overrides), "rnnt"
    )
    experiment.write_settings()
    for stage in ("prepare", "resolve", "features", "cmvn", "vocab", *stages):
        command = [sys.executable, "-m", "stapes", *experiment.arguments(stage)]
        subprocess.run(command, check=True, capture_output=True)
    return experiment


@cache
def _trained() -> tuple[Experiment, Bundle]:
    settings = (
        f"model.joiner={JOINER} model.monotonic=false train.max_epochs=25 loss.consistency_weight=0"
    )
    experiment = build("trained", settings, ("train", "average", "bundle"))
    bundle = Bundle.load(experiment.outputs("bundle")[0])
    # The corpus has about 100 tokens. The rest get rows that cost as much and never win.
    learnt = bundle.model.output
    bundle.model.output = nn.Linear(JOINER, VOCABULARY)
    with torch.no_grad():
        bundle.model.output.bias.fill_(-15)
        bundle.model.output.weight[: learnt.out_features] = learnt.weight
        bundle.model.output.bias[: learnt.out_features] = learnt.bias
    return experiment, bundle


@torch.no_grad()
def encoded_speech(frames: Tensor, counts: Tensor) -> tuple[Transducer, Tensor, Tensor]:
    """The model, its encoder's output and the targets, for held-out speech of these sizes.

    Test utterances are joined until they have `counts` tokens, then stretched to `frames`.
    """
    experiment, bundle = _trained()
    recipe, fbank = bundle.blueprint.recipe, Fbank(bundle.blueprint.recipe.features)
    pool = [
        (fbank([input_of(u, 16000)])[0][0], bundle.blueprint.tokenizer.encode(u.text))
        for u in read_split(experiment.outputs("prepare")[0], "test")
    ]
    shortest = min(len(tokens) for _, tokens in pool)
    generator, features, targets = torch.Generator().manual_seed(0), [], []
    for count in counts.tolist():
        pieces, labels = [], []
        while len(labels) < count:
            piece, tokens = pool[torch.randint(len(pool), (), generator=generator)]
            left = count - len(labels) - len(tokens)
            if left == 0 or left > shortest:
                pieces.append(piece)
                labels += tokens
        features.append(torch.cat(pieces))
        targets.append(torch.tensor(labels))
    lengths = frames * recipe.model.encoder.subsampling
    own_lengths = torch.tensor([len(matrix) for matrix in features])
    batch = stretch(
        pad_sequence(features, batch_first=True), own_lengths, lengths, int(lengths.max())
    )
    return bundle.model, bundle.model(batch, lengths)[0], pad_sequence(targets, batch_first=True)


def loss_shape(batch: int) -> tuple[Tensor, Tensor]:
    """T from 270 to 400 and U = 0.22 T, in groups of eight utterances."""
    frames = torch.linspace(400, 270, 8).round().long().repeat(batch // 8)
    return frames, (0.22 * frames).round().long()
