"""Scoring one long utterance, and many short ones, beside jiwer and any sclite that is installed.

Stapes's time is for the whole command, which scores words and characters, with intervals.
"""

import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, race, time_row

JIWER = """
import sys, jiwer
said, heard = ([line.rpartition("(")[0] for line in open(name)] for name in sys.argv[1:])
jiwer.process_words(said, heard), jiwer.process_characters(said, heard)
"""


def noisy_pair(words: int, seed: int = 0) -> tuple[list[str], list[str]]:
    """Made-up words with Zipf's frequencies, and a hypothesis with about 15% of errors."""
    letters, rng = random.Random(0), random.Random(seed)
    lexicon = ["".join(letters.choices("etaoinshrdlu", k=2 + n % 6)) for n in range(500)]
    said = rng.choices(lexicon, [1 / rank for rank in range(1, 501)], k=words)
    heard = []
    for word in said:
        outcomes = [word], [rng.choice(lexicon)], [], [word, rng.choice(lexicon)]
        heard += rng.choices(outcomes, [85, 7, 4, 4])[0]
    return said, heard


def with_alternatives(words: list[str]) -> list[str]:
    return [f"{{ {word} / uh / @ }}" if n % 20 == 0 else word for n, word in enumerate(words)]


def rows() -> Iterator[Row]:
    said, heard = noisy_pair(10_000)
    for what, pairs, style in (
        ("one utterance of 10,000 words", [(said, heard)], "plain"),
        ("one utterance of 10,000 words", [(said, heard)], "sclite"),
        ("the same with alternatives", [(with_alternatives(said), heard)], "sclite"),
        ("2,000 utterances of 15 words", [noisy_pair(15, n) for n in range(2000)], "sclite"),
    ):
        if style == "plain" or shutil.which("sctk"):
            yield _row(what, pairs, style)


def _row(what: str, pairs: list[tuple[list[str], list[str]]], style: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        ref, hyp = Path(folder, "ref.trn"), Path(folder, "hyp.trn")
        for file, side in zip((ref, hyp), zip(*pairs, strict=True), strict=True):
            file.write_text("".join(f"{' '.join(text)} (s-{n})\n" for n, text in enumerate(side)))
        ours = [sys.executable, "-m", "stapes", "score", "--ref", ref, "--hyp", hyp]
        if style == "plain":
            peer, theirs = "jiwer, words and characters", [sys.executable, "-c", JIWER, ref, hyp]
        else:
            peer, theirs = (
                "sclite, words alone",
                ["sctk", "sclite", "-i", "rm", "-r", ref, "-h", hyp],
            )

        def run(command: list[str | Path]) -> object:
            return subprocess.run(command, check=True, capture_output=True)

        seconds = race(
            {"ours": lambda: run([*ours, "--style", style]), peer: lambda: run(theirs)}, 1
        )
    return time_row(f"`stapes score`, {what}, {style} style", peer, seconds[peer], seconds["ours"])
