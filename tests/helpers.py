"""Small corpora, models and commands for the tests."""

import os
import re
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import soundfile

from stapes.audio.reading import read_audio
from stapes.cli import main
from stapes.corpus.catalog import find_source
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_more_text, read_split, read_summary
from stapes.io.files import read_json_lines

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "STAPES_VERBOSE": "1",  # most tests of a pipeline read Snakemake's whole account
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
}
AS_WORKER = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "none"}

TINY_RECIPE = """\
extends: rnnt
features: {bins: 24}
vocab: {type: word}
model:
  encoder: {channels: 8, width: 32, layers: 1, feed_forward: 32}
  joiner: 32
loss: {consistency_weight: 0}
batch: {seconds: 8}
train: {max_epochs: 2, precision: fp32, rehearse: false, auto: []}
decode: {tune: []}
"""


def stapes(*arguments):
    """Run a subcommand in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def run(*command, cwd=None, check=True, env=None):
    """Run a program of this environment; `.stdout` holds both of its streams."""
    result = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=ENVIRONMENT | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not (check and result.returncode), result.stdout
    return result


def blocks(page, language):
    """The code that a page of the manual shows."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def write_kaldi(folder, rows):
    """A Kaldi folder from rows of (id, speaker, text, samples at 16 kHz)."""
    (folder / "wav").mkdir(parents=True)
    for key, _, _, samples in rows:
        soundfile.write(folder / "wav" / f"{key}.wav", samples, 16000)
    (folder / "wav.scp").write_text("".join(f"{row[0]} wav/{row[0]}.wav\n" for row in rows))
    (folder / "utt2spk").write_text("".join(f"{row[0]} {row[1]}\n" for row in rows))
    (folder / "text").write_text("".join(f"{row[0]} {row[2]}\n" for row in rows), "utf-8")
    return folder


def noise(name, samples=32000):
    """Another for each name, and exact in 16 bits."""
    return np.random.default_rng(list(str(name).encode())).integers(-9000, 9000, samples) / 32768


def prepare(source, out, settings=""):
    """The splits and the rejections, which must add up to what was read."""
    assert stapes("prepare", "--source", source, "--out", out, "--set", settings) == 0
    splits = {split: list(read_split(out, split)) for split in SPLITS}
    rejected = read_json_lines(out / "rejected.jsonl")
    kept = sum(map(len, splits.values())) + len(read_more_text(out))
    assert kept + len(rejected) == read_summary(out)["read"]
    return splits, rejected


def by_id(splits):
    return {utterance.id: utterance for split in splits.values() for utterance in split}


def spoken_rows(count, first=0):
    return [(*row[:3], row[3].copy()) for row in _decoded_rows(count, first)]


@cache
def _decoded_rows(count, first):
    entries = [entry for entry in find_source("embedded").read() if entry.split == "test"]
    return [
        (e.id, e.speaker, e.text, read_audio(e.audio)[0]) for e in entries[first :: 120 // count]
    ]


def is_alive(process):
    """An orphan that has ended stays a zombie, where the first process reaps none."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def files_in(folder):
    """The bytes of every file under a folder, by relative path."""
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def zero_second_half(file):
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))


def without_vad(model, **options):
    """`stapes.load` for audio that is no speech, in which a random model is to hear words."""
    from stapes import load

    transcriber = load(model, **options)
    transcriber.vad = False
    return transcriber
