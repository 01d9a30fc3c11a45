"""python tests/stored_samples.py tests/stored/NAME [--project]

Writes a small sample of each stored format. A release that changes a format adds a folder. No
folder is ever changed or removed, as each stands for files that users have.

With `--project` it writes only a corpus, with its manifests and features under relative paths.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from random_models import babble, random_bundle, saved, speaking_bundle, text_bundle
from tiny_parakeet import tiny_parakeet
from tiny_whisper import write_whisper

from helpers import noise, spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.config import with_value
from stapes.io.files import write_json

RECIPE = """\
features: {bins: 8}
vocab: {type: unigram}
model:
  encoder: {channels: 4, width: 4, layers: 1, heads: 0, feed_forward: 4, kernel: 3}
  joiner: 4
batch: {utterances: 2}
train: {max_epochs: 2, precision: fp32, rehearse: false, ema: 0.9, log: {histogram_epochs: 0}}
"""
MELS = "features.bins=8"
DECODER = " ".join(
    f"model.decoder.{name}=4" for name in ("prenet", "width", "attention", "filters", "postnet")
)
VOICES = "vocab.voices=speaker model.voice_width=2"


def sized(section, *names):
    return " ".join(f"model.{section}{name}=8" for name in names)


def published_parakeet():
    """With a beam search, since its greedy search gives no score."""
    bundle = Bundle.load(tiny_parakeet())
    recipe = with_value(bundle.blueprint.recipe, ("decode", "beam"), 4)
    return replace(bundle, blueprint=replace(bundle.blueprint, recipe=recipe))


def fine_tuned_whisper():
    """As if it had learnt cut windows and Dutch."""
    with tempfile.TemporaryDirectory() as folder:
        bundle = Bundle.load(write_whisper(Path(folder), width=8))
    bundle.model.learnt_cut_windows.fill_(1)
    bundle.model.learnt_language.fill_(bundle.model.controls.languages["nl"])
    return bundle


def bundles():
    stack = "width", "feed_forward"
    conformer = f"features.bins=16 {sized('encoder.', 'channels', *stack)} model.encoder.layers=1"
    lstm_decoder = sized("decoder.", "embedding", "width", "attention", "bottleneck")
    jasper = "model.encoder.prologue=[4,3,0] model.encoder.blocks=[[4,3,0]]"
    jasper += " model.encoder.epilogue=[[4,3,0]]"
    return {
        "rnnt": random_bundle("rnnt", f"{conformer} model.joiner=8"),
        "rnnt_lstm": random_bundle(
            "rnnt_lstm", f"{MELS} {sized('', 'encoder.width', 'predictor.width', 'joiner')}"
        ),
        "jasper": random_bundle("jasper", f"{MELS} {jasper}"),
        "u2pp": random_bundle("u2pp", f"{conformer} {sized('decoder.', *stack)}"),
        "las": random_bundle(
            "las", f"{MELS} {sized('encoder.', 'channels', 'width')} {lstm_decoder}"
        ),
        "parakeet": published_parakeet(),
        "whisper": fine_tuned_whisper(),
        "lm_lstm": text_bundle("lm_lstm", sized("network.", "width")),
        "lm_transformer": text_bundle("lm_transformer", sized("network.", *stack)),
        "skip_thought": text_bundle("skip_thought", sized("", "embedding", "width")),
        "translate": text_bundle(
            "translate", f"{sized('encoder.', *stack)} {sized('decoder.', *stack)}"
        ),
        "tacotron2": speaking_bundle("tacotron2", f"{MELS} {DECODER} {VOICES} model.width=4", "ab"),
        "waveglow": speaking_bundle(
            "waveglow", f"{MELS} features.hop_ms=2 model.width=2 model.layers=2 model.upsampled=1"
        ),
        "denoiser": speaking_bundle(
            "denoiser",
            "model.width=4 model.sample_rate=4000 model.discriminator.widest=16 "
            "model.discriminator.copies=1",
        ),
        "autoencoder": speaking_bundle(
            "autoencoder_adversarial",
            f"{MELS} {DECODER} {sized('', 'encoder.width', 'discriminator')}",
            "ab",
        ),
    }


@torch.no_grad()
def fingerprint(folder):
    """Numbers that follow from the weights, and from what the code takes them to mean."""
    bundle = Bundle.load(folder)
    model = bundle.for_inference()
    given = [2, 3, 5] if bundle.spec.input == "text" else babble(6000)
    if hasattr(model, "nbest"):
        return [model.nbest([given])[0][0][1]]
    if bundle.spec.metric == "bleu":
        return [
            model.nbest_in_turn(torch.tensor([given]), torch.tensor([3]), torch.zeros(1, 0), [""])[
                0
            ][0][0][1]
        ]
    answer = torch.as_tensor(model(given))
    return [answer.numel(), answer.norm().item()]


def train(folder, runs, *more):
    inputs = (f"--{name}={folder / name}" for name in ("data", "features", "vocab"))
    rest = f"--cmvn={folder}/cmvn.json", f"--recipe={folder}/recipe.yaml", f"--runs={runs}"
    return stapes("train", *inputs, *rest, f"--out={runs.with_name('train')}", *more)


def write(out, scratch):
    rows = [(*row[:3], row[3][:16000]) for row in spoken_rows(6)]
    out.mkdir(parents=True)
    (out / "recipe.yaml").write_text(RECIPE)
    for stage, *options in (
        ("prepare", "--source", write_kaldi(scratch / "corpus", rows), "--out", out / "data"),
        ("features", "--data", out / "data", "--out", out / "features"),
        ("cmvn", "--features", out / "features", "--out", out / "cmvn.json"),
        ("vocab", "--data", out / "data", "--out", out / "vocab"),
    ):
        assert stapes(stage, *options, "--recipe", out / "recipe.yaml") == 0
    (out / "data/check.html").unlink()
    for file in (
        *out.glob("data/*.jsonl"),
        *out.glob("features/*.scp"),
    ):  # they hold absolute paths
        file.write_text(file.read_text().replace(str(scratch), "").replace(str(out.absolute()), ""))

    assert train(out, scratch / "runs", "--set=train.job.epochs=1") != 0  # paused
    [run] = scratch.glob("runs/[!.]*")
    shutil.copytree(
        run, out / "paused", ignore=shutil.ignore_patterns("tensorboard", "control.yaml")
    )
    assert train(out, scratch / "runs") == 0
    shutil.copytree(scratch / "train", out / "train")
    found = {
        name: fingerprint(saved(own, out / "bundles" / name)) for name, own in bundles().items()
    }
    write_json(out / "fingerprints.json", found)


def write_project(out):
    corpus = write_kaldi(out / "corpus", [(key, key, "one", noise(key, 1600)) for key in "abc"])
    data, project = out / "prepared", f"--project={out}"
    assert stapes("prepare", f"--source={corpus}", f"--out={data}", project) == 0
    (data / "check.html").unlink()
    options = f"--data={data}", f"--out={out / 'features'}", f"--set={MELS}"
    assert stapes("features", *options, project) == 0


if __name__ == "__main__":
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", TORCHELASTIC_RUN_ID="none")
    torch.set_num_threads(1)
    if "--project" in sys.argv:
        write_project(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as name:
            write(Path(sys.argv[1]), Path(name))
