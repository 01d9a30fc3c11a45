"""python -m benchmarks.speech_detection MODEL DATA SPLIT SOUNDS...: what the VAD gains and costs.

It gives the WER of a set's clips, and of one recording in which they are 1.5 s apart, with silence,
hiss, a tone or the first of the sounds between them. Then it counts the words that are found in the
SOUNDS, which are files and folders without speech. Synthetic tones, tunes and noise fill those up
to an hour.
"""

import math
import sys
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import stapes
from stapes.audio.reading import audio_files, read_audio, resample
from stapes.corpus.manifest import read_split
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment

GAP_SECONDS = 1.5


def synthetic_minute(number: int, rate: int) -> np.ndarray:
    """In turn: key tones, a tune of plucked notes, held chords, and noise of a random colour."""
    rng, kind, parts = np.random.default_rng(number), number % 4, []
    while sum(map(len, parts)) < 60 * rate:
        time = np.arange(round(rng.uniform(0.1, (0.4, 0.6, 3, 5)[kind]) * rate)) / rate
        pitch = 110 * 2 ** (rng.integers(36) / 12)
        keys = rng.choice([697, 770, 852, 941]), rng.choice([1209, 1336, 1477])
        hertz = (keys, pitch * np.arange(1, 6), pitch * np.array([1, 1.26, 1.5, 2]), ())[kind]
        sound = sum(np.sin(2 * np.pi * f * time) / n for n, f in enumerate(hertz, 1)) + 0 * time
        if kind == 3:
            sound = lfilter([1], [1, -rng.uniform(0, 0.99)], rng.normal(size=len(time)))
        sound *= np.exp(-5 * time * (kind == 1)) * rng.uniform(0.01, 0.1) / sound.std()
        parts += [sound, np.zeros(rate // 5 * (kind == 0))]
    return np.concatenate(parts)[: 60 * rate].astype(np.float32)


def main(model: str, data: Path, split: str, sounds: list[Path]) -> None:
    transcriber, utterances = stapes.load(model), read_split(data, split)
    rate, said = transcriber.sample_rate, " ".join(utterance.text for utterance in utterances)
    clips, gap = [input_of(u, rate).numpy() for u in utterances], round(GAP_SECONDS * rate)
    files = [file for path in sounds for file in (audio_files(path) if path.is_dir() else [path])]
    others = [resample(*read_audio(file), rate) for file in files]
    lacking = math.ceil(60 - sum(map(len, others)) / rate / 60)
    others += [synthetic_minute(number, rate) for number in range(lacking)]
    fillers = {
        "digital silence": np.zeros(gap),
        "hiss": np.random.default_rng(0).normal(0, 3e-3, gap * len(clips)),
        "a tone": 0.1 * np.sin(2 * np.pi * 440 * np.arange(gap) / rate),
        files[0].name: 0.2 * others[0],
    }
    cases = {"the clips": clips}
    for name, filler in fillers.items():
        gaps = np.resize(filler, (len(clips), gap)).astype(np.float32)
        cases[name] = [np.concatenate([x for pair in zip(clips, gaps, strict=True) for x in pair])]

    def words_in(recordings: list[np.ndarray]) -> str:
        return " ".join(transcriber.transcribe(each, times=False).text for each in recordings)

    for transcriber.vad in (True, False):
        print("With the VAD" if transcriber.vad else "Without it")
        for name, recordings in cases.items():
            alignment = Alignment.of(said, words_in(recordings))
            print(f"  {name}: WER {100 * alignment.errors / alignment.words:.2f}")
        minutes = sum(map(len, others)) / rate / 60
        print(f"  {len(words_in(others).split())} words in {minutes:.0f} minutes without speech")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], [*map(Path, sys.argv[4:])])
