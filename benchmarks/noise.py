"""python -m benchmarks.noise [SETTING ...]: AN4 in noise, trained without and with augmentation.

The noises and room impulse responses (RIRs) under STAPES_TEST_DATA are split in two. Training uses
one half. The noisy test set is made from the other, by code that shares nothing with augmentation.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from stapes.audio.reading import audio_files, read_audio, read_clip, resample
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.io.files import write_json_lines
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params

OUT = Path("exp/noise").absolute()
SNR_DB = (5, 15)


def split_noises_and_rirs(data: Path) -> tuple[list[Path], list[Path]]:
    """Link the training half into OUT, and return the noises and RIRs of the test half."""
    kinds = sorted(path for path in (data / "noise").iterdir() if path.is_dir())
    noises = [[file for kind in kinds[part::2] for file in audio_files(kind)] for part in (0, 1)]
    all_rirs = audio_files(data / "rooms")  # in order, so two takes of one room stay together
    rooms = all_rirs[: len(all_rirs) // 2], all_rirs[len(all_rirs) // 2 :]
    for name, files in (("noises", noises[0]), ("rooms", rooms[0])):
        (OUT / name).mkdir(parents=True, exist_ok=True)
        for file in files:
            if not (OUT / name / file.name).exists():
                (OUT / name / file.name).symlink_to(file)
    return noises[1], rooms[1]


def write_noisy_test_set(data: Path, noises: list[Path], rooms: list[Path]) -> None:
    """Write the test set of `data` again, with reverberation and noise in each utterance."""
    rng, rows = np.random.default_rng(0), []
    (OUT / "noisy").mkdir(exist_ok=True)
    for utterance in read_split(data, "test"):
        speech = read_clip(utterance.clip)[0]
        noise, room = (resample(*read_audio(rng.choice(files)), 16000) for files in (noises, rooms))
        wet = fftconvolve(speech, room[np.abs(room).argmax() :])[: len(speech)]
        noise = np.resize(noise, len(speech))
        mixed = wet / wet.std() + noise / noise.std() / 10 ** (rng.uniform(*SNR_DB) / 20)
        soundfile.write(
            file := OUT / f"noisy/{utterance.id}.wav", mixed * speech.std(), 16000, "FLOAT"
        )
        rows.append(utterance.as_row() | {"audio": str(file)})
    write_json_lines(data / "noisy.jsonl", rows)


def stapes(*arguments: object) -> str:
    command = [sys.executable, "-m", "stapes", *map(str, arguments)]
    return subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def main() -> None:
    data = Path(os.environ["STAPES_TEST_DATA"]).resolve()
    held_out = split_noises_and_rirs(data)
    augmented = f"augment.noise.folder={OUT}/noises augment.reverb.folder={OUT}/rooms"
    experiments = [
        Experiment(
            Params(
                "rnnt",
                str(data / "an4"),
                OUT,
                name,
                parse_overrides([overrides, *sys.argv[1:]], name),
            ),
            "rnnt",
        )
        for name, overrides in (("plain", ""), ("augmented", augmented))
    ]
    for experiment in experiments:
        experiment.write_settings()
    for stage in ("prepare", "resolve", "features", "cmvn", "vocab"):
        stapes(*experiments[0].arguments(stage))
    write_noisy_test_set(manifests := experiments[0].outputs("prepare")[0], *held_out)

    def train_and_score(experiment: Experiment) -> str:
        for stage, *options in (
            ["train"],
            ["average"],
            ["tune"],
            ["bundle"],
            ["decode", "--splits", "test", "noisy"],
        ):
            stapes(*experiment.arguments(stage), *options)
        pairs = (
            (f"--ref={manifests}/{s}.jsonl", f"--hyp={experiment.results}/{s}.hyp")
            for s in ("test", "noisy")
        )
        return f"{experiment.results.name}\n{stapes('score', *(o for pair in pairs for o in pair))}"

    with ThreadPoolExecutor() as pool:
        print(*pool.map(train_and_score, experiments))


if __name__ == "__main__":
    main()
