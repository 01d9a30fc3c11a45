"""python tests/stored_project.py tests/stored/project-VERSION

Writes a user's project as a release leaves it, with paused runs and finished ones.
Run it with that release installed, where it may write to /project: manifests hold absolute paths,
and those must name no machine.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import soundfile
from pydantic_core import to_jsonable_python

from stapes.config import types_of, walk_fields
from stapes.families import FAMILIES
from stapes.recipe import recipe_class

PROJECT = Path("/project")
EMBEDDED = Path(__file__).parents[1] / "data/embedded/test"
SMALL = """\
vocab: {type: word}
export: {formats: []}
average: {count: 1}
train: {max_epochs: 3, rehearse: false, keep: {last: 1, best: 1}, log: {histogram_epochs: 0}}
train.precision: fp32
"""
SPEECH = """\
features: {bins: 16, speeds: [1]}
model.encoder: {channels: 4, width: 8, layers: 1, feed_forward: 8, kernel: 3}
batch: {utterances: 4}
"""
BY_HEART = """\
model: {joiner: 16, encoder: {width: 16, dropout: 0}}
augment: {tempo: 0, warp: 0, hiss: 0, frequency_masks: 0, time_masks_per_second: 0}
loss.consistency_weight: 0
train.lr: 2e-2
train.max_epochs: 100
"""
PAUSING = "train.job.epochs: 1\n"
RECIPES = {
    "finished": f"extends: rnnt\n{SMALL}{SPEECH}{BY_HEART}",
    "paused": f"extends: rnnt\n{SMALL}{SPEECH}{PAUSING}model.joiner: 8\n",
    "teacher": f"extends: lm_lstm\n{SMALL}model.network.width: 8\n",
    "text": f"extends: teacher\ntrain.seed: 1\n{PAUSING}",
    "student": f"extends: conformer\n{SMALL}{SPEECH}{PAUSING}cmvn: {{scope: speaker, "
    "utterance_mean: false}\nmodel.decoder: {width: 8, feed_forward: 8, layers: 1}\n"
    "loss.teacher: teacher\n",
}


def write_corpus():
    """Twelve synthetic utterances as MP3, which no two decoders read alike."""
    texts = dict(line.split(maxsplit=1) for line in (EMBEDDED / "text").read_text().splitlines())
    rows = ["audio,text,speaker"]
    (PROJECT / "clips").mkdir()
    for key in list(texts)[::10]:
        samples, rate = soundfile.read(EMBEDDED / f"audio/{key}.opus")
        soundfile.write(PROJECT / f"clips/{key}.mp3", samples, rate, compression_level=0.9)
        rows.append(f"clips/{key}.mp3,{texts[key]},{key.partition('-')[0]}")
    (PROJECT / "calls.csv").write_text("\n".join(rows) + "\n")
    # A corpus that a later release reads otherwise: one training row has no transcript.
    rows[1] = rows[1].replace(texts[next(iter(texts))], "")
    splits = ["split", *["train"] * 8, *["dev"] * 2, *["test"] * 2]
    lines = (f"{row},{split}\n" for row, split in zip(rows, splits, strict=True))
    (PROJECT / "rough.csv").write_text("".join(lines))


def every_setting():
    """Each field of each class of settings in any recipe, by the family and the way to it."""

    def under(model, prefix):
        for key, field in walk_fields(model):
            name = ".".join([prefix, *key])
            for kind, section in types_of(field).items():
                yield from under(section, f"{name}({kind})")
            yield name, field

    for family in FAMILIES:
        for name, field in under(recipe_class(FAMILIES[family]), family):
            is_of_family = name.split(".")[1] in ("model", "loss", "decode")
            yield name if is_of_family else name.partition(".")[2], field


def plain(value):
    """A section that has a type stands for that."""
    return to_jsonable_python(getattr(value, "type", value))


def defaults():
    return {name: plain(field.default) for name, field in every_setting()}


def run(*command, check=True):
    return subprocess.run(command, cwd=PROJECT, check=check, stdout=subprocess.PIPE, text=True)


def write(out):
    subprocess.run(["stapes", "init", PROJECT], check=True)
    write_corpus()
    params = PROJECT / "params.yaml"
    params.write_text(params.read_text().replace("corpus: embedded", "corpus: calls.csv"))
    for name, text in RECIPES.items():
        (PROJECT / f"recipes/{name}.yaml").write_text(text)
    targets = [f"train_{name}" for name in RECIPES]
    assert run("snakemake", "--cores=1", "--keep-going", *targets, check=False).returncode
    rough = ("--config", "corpus=rough.csv")
    assert run("snakemake", "--cores=1", "train_paused", *rough, check=False).returncode
    said = run("stapes", "transcribe", "--model=exp/calls/finished/model", "clips").stdout

    # Left out: what names this machine or only takes room, and what git would act on.
    unused = {p.name for p in PROJECT.glob("recipes/*")} - {f"{name}.yaml" for name in RECIPES}
    unused -= {"rnnt.yaml", "lm_lstm.yaml", "conformer.yaml"}
    hidden = (".git*", ".snakemake", "logs", "tensorboard", "*.html", "*.lock", "lock", *unused)
    shutil.rmtree(PROJECT / "data")
    shutil.copytree(PROJECT, out / "project", ignore=shutil.ignore_patterns(*hidden))

    losses = {}  # that the paused runs end with, under this release
    for results in ("calls/paused", "calls/text", "calls/student", "rough/paused"):
        corpus, name = results.split("/")
        unlimited = ("--config", "set=train.job.epochs=0", f"corpus={corpus}.csv")
        run("snakemake", "--cores=1", f"train_{name}", *unlimited)
        record = json.loads((PROJECT / f"exp/{results}/train/training.json").read_text())
        losses[results] = record["epochs"][-1]["dev"]["loss"]
    (out / "expected.json").write_text(json.dumps({"said": said, "losses": losses}, indent=2))
    (out / "defaults.json").write_text(json.dumps(defaults(), indent=0, sort_keys=True))
    shutil.rmtree(PROJECT)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
