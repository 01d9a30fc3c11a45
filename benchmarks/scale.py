"""Large manifests, and the start of a light command. Each figure is a whole `stapes` process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.measuring import Row, race, time_row
from stapes.io.files import write_json_lines

SIZES = (100_000, 1_000_000)
FILES = 1000  # each row is another stretch of one of them


def measured(*arguments: object, status: int = 0) -> tuple[float, float]:
    """Seconds, and the peak in GB of all its processes together, sharing what they share."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "stapes", *map(str, arguments)], stderr=subprocess.PIPE
    )
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        except psutil.Error:
            continue
        time.sleep(0.3)
    assert process.returncode == status, process.stderr.read().decode()
    return time.perf_counter() - started, peak / 1e9


def generate(folder: Path, count: int) -> Path:
    """A NeMo manifest: 2 to 10 s, with 2.5 words a second out of 5,000."""
    rng = np.random.default_rng(0)
    for number in range(FILES):  # all different, or the held-out one would be in training too
        soundfile.write(folder / f"{number}.wav", rng.uniform(-0.3, 0.3, 25 * 16000), 16000)
    words = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(5000)]
    pool = [words[(rank - 1) % len(words)] for rank in rng.zipf(1.2, 100_000)]
    draws = zip(
        rng.uniform(2, 10, count).tolist(), rng.integers(99_000, size=count).tolist(), strict=True
    )
    manifest = (
        {
            "audio_filepath": f"{folder}/{row % FILES}.wav",
            "offset": row // FILES / 100,
            "duration": round(seconds, 2),
            "text": " ".join(pool[start : start + round(2.5 * seconds)]),
            "speaker": row % FILES,
        }
        for row, (seconds, start) in enumerate(draws)
    )
    write_json_lines(folder / "manifest.json", manifest)
    return folder / "manifest.json"


def stages(folder: Path, count: int) -> dict[str, tuple[float, float]]:
    at = {name: f"--{name}={folder / name}" for name in ("data", "features", "cmvn", "vocab")}
    held_out = f"prepare.dev_share={100 / count} prepare.test_share={100 / count}"
    prepared = measured(
        *("prepare", f"--source={generate(folder, count)}", f"--out={folder}/data"),
        f"--set=prepare.trust_durations=true {held_out}",
    )
    measured("features", at["data"], f"--out={folder}/features", "--set=features.max_stored=200")
    measured("cmvn", at["features"], f"--out={folder}/cmvn")
    measured("vocab", at["data"], f"--out={folder}/vocab", "--set=vocab.type=bpe")
    # With no time at all, the job takes one step, saves and pauses.
    first = measured(
        "train", *at.values(), f"--out={folder}/out", "--set=train.job.minutes=1e-9", status=75
    )
    return {
        "`prepare` from stated durations": prepared,
        "`train`, to the end of its first step": first,
    }


def rows() -> Iterator[Row]:
    results = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as name:
            results.append(stages(Path(name), count))
    for what in results[0]:
        small, large = (result[what] for result in results)
        figures = (f"{seconds:.0f} s, {memory:.2f} GB" for seconds, memory in (small, large))
        yield (
            f"{what}, a million rows",
            "itself on 100,000",
            *figures,
            f"{large[0] / small[0]:.1f}× the time",
        )

    with tempfile.NamedTemporaryFile("w") as file:
        print("utterance1 some words", file=file, flush=True)
        commands = {
            "torch": [sys.executable, "-c", "import torch"],
            "score": [
                sys.executable,
                "-m",
                "stapes",
                "score",
                "--ref",
                file.name,
                "--hyp",
                file.name,
            ],
        }
        seconds = race({k: lambda c=c: subprocess.check_output(c) for k, c in commands.items()})
    yield time_row(
        "`stapes score` of one line", "`import torch`", seconds["torch"], seconds["score"]
    )
