"""python -m benchmarks.espeak_corpus TEXT OUT: synthetic speech of a book's clauses, by eSpeak NG.

A TTS model with few recordings can learn from it how English is spelt, in `prepare.also`.
"""

import random
import re
import subprocess
import sys
from pathlib import Path

from stapes.io.text_files import read_text

CLAUSES, CHARACTERS = 3000, range(30, 120)

if __name__ == "__main__":
    text, out = " ".join(read_text(Path(sys.argv[1]), 1 << 24).split()), Path(sys.argv[2], "espeak")
    out.mkdir(parents=True)
    plain = {c for c in map(str.strip, re.split("[.,;:!?]", text)) if re.fullmatch("[A-Za-z ]+", c)}
    clauses = sorted(clause for clause in plain if len(clause) in CHARACTERS)
    for number, clause in enumerate(random.Random(0).sample(clauses, CLAUSES)):
        (out / f"{number}.txt").write_text(clause)
        command = ["espeak-ng", "-v", "en-us", "-w", str(out / f"{number}.wav"), clause]
        subprocess.run(command, check=True)
