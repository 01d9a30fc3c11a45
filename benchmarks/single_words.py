"""python -m benchmarks.single_words MODEL DATA OUT: a corpus of single spoken words, at 8 kHz.

They are cut from the prepared AN4 in DATA, where MODEL aligns them. Utterances that spell letters
are passed over. Each split keeps its speakers.
"""

import csv
import sys
from itertools import pairwise
from pathlib import Path

import soundfile

import stapes
from stapes.audio.reading import read_clip, resample
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_split

MARGIN_SECONDS = 0.1  # around a word, unless its neighbour is nearer

if __name__ == "__main__":
    aligner, data, out = stapes.load(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
    (out / "audio").mkdir(parents=True)
    for split in SPLITS:
        rows = [["id", "audio", "text", "speaker"]]
        for utterance in read_split(data, split):
            if min(map(len, texts := utterance.text.split())) == 1:
                continue
            samples, rate = read_clip(utterance.clip)
            words = aligner.align(samples, utterance.text, rate).words
            cuts = [0, *((a.end + b.start) / 2 for a, b in pairwise(words)), utterance.duration]
            for index, (text, word) in enumerate(zip(texts, words, strict=True)):
                start = max(cuts[index], word.start - MARGIN_SECONDS)
                end = min(cuts[index + 1], word.end + MARGIN_SECONDS)
                clip = resample(samples[round(start * rate) : round(end * rate)], rate, 8000)
                name = f"{utterance.id}-{index}"
                soundfile.write(out / f"audio/{name}.wav", clip, 8000)
                rows.append([name, f"audio/{name}.wav", text.lower(), utterance.speaker])
        with (out / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
