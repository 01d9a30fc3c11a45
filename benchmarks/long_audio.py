"""python -m benchmarks.long_audio DATA FOLDER MODEL...

Joins the test set into one recording of an hour, in FOLDER, and transcribes that with each model in
a fresh process: the real-time factor, the memory beyond the loaded model, and the error rate.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import stapes
from benchmarks.measuring import extra_megabytes
from stapes.audio.blocks import write_blocks
from stapes.audio.reading import read_clip, resample
from stapes.corpus.manifest import read_split
from stapes.scoring.alignment import Alignment

SECONDS, RATE = 3600, 16000


def join(data: Path, file: Path) -> list[tuple[str, float, float]]:
    """Each word that is said, with the start and end of its utterance."""
    words, clips, position = [], [], 0.0
    for utterance in cycle(read_split(data, "test")):
        clips.append(resample(*read_clip(utterance.clip), RATE))
        start, position = position, position + len(clips[-1]) / RATE
        words += [(word, start, position) for word in utterance.text.split()]
        if position >= SECONDS:
            break
    write_blocks(file, clips, RATE)
    return words


def measure(model: str, file: Path, said: list[tuple[str, float, float]], times: bool) -> str:
    transcriber, found = stapes.load(model), []
    transcriber.vad = False  # which costs the same for any model
    if times and transcriber.why_no_word_times:
        return ""
    started = time.perf_counter()
    megabytes = extra_megabytes(lambda: found.append(transcriber.transcribe(file, times=times)))
    factor = (time.perf_counter() - started) / found[0].duration
    aligned = Alignment.of_units([word for word, *_ in said], found[0].text.split())
    line = f"RTF {factor:.4f}, {megabytes:.0f} MB, WER {100 * aligned.errors / aligned.words:.2f}"
    if times:
        truths, words = iter(said), iter(found[0].words)
        pairs = [(a and next(truths), b and next(words)) for a, b in aligned.pairs]
        right = [(truth, word) for truth, word in pairs if truth and word and truth[0] == word.text]
        inside = np.mean([a - 0.05 <= w.start <= w.end <= b + 0.05 for (_, a, b), w in right])
        sure = np.array([word.confidence for _, word in right])[:, None]
        wrong = [w.confidence for t, w in pairs if w and not (t and t[0] == w.text)]
        area = np.mean(sure > wrong) + np.mean(sure == wrong) / 2
        line += f"; with times: {inside:.1%} inside their utterance, confidence AUC {area:.2f}"
    return f"{model}: {line}"


def main(data: str, folder: str, *models: str) -> None:
    said = join(Path(data), file := Path(folder, "hour.flac"))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for model in models:
            for times in (False, True):
                if line := pool.submit(measure, model, file, said, times).result():
                    print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
