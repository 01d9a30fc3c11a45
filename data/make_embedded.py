"""Make the embedded corpora: synthetic speech from espeak-ng, stored as Opus.

Run `python data/make_embedded.py`. It needs Debian's `espeak-ng` and `opus-tools`.
"""

import io
import random
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

HERE = Path(__file__).parent
RATE = 16000
NARRATOR = "en-us+f3"  # the voice of embedded-voice
ACCENTS = ("en-us", "en-gb", "en-gb-x-rp", "en-us-nyc")
VOICES = {
    "train": "m1 m2 m3 m5 m6 m7 f1 f2 f3 f5 adam Alex Andy Annie anika aunty belinda benjamin "
    "david edward klatt klatt3 linda michel paul quincy rob steph",
    "dev": "m8 steph2 john klatt2",
    "test": "m4 f4 Michael Andrea robert klatt4",
}
SENTENCES_PER_VOICE = {"train": 22, "dev": 12, "test": 20}
NARRATOR_SENTENCES = {"train": 480, "dev": 20, "test": 40}

DIGITS = "zero one two three four five six seven eight nine"
ROOMS = "kitchen|bedroom|garage|office|hall|garden"
COMMANDS = (
    ("turn|switch", "on|off", "the", ROOMS, "light|fan|heater|radio"),
    ("open|close|lock", "the", ROOMS, "door|window", "|please|now"),
    (
        "set|start|cancel",
        "the",
        "timer|alarm",
        "for",
        "two|three|five|six|eight|nine",
        "minutes|hours",
    ),
    ("play|stop|repeat", "the", "next|last|first", "song|message|chapter", "|please|now"),
    ("go|move|turn", "left|right|up|down|forward|back", "two|three|four|seven", "steps|times"),
)


@dataclass(frozen=True)
class Line:
    voice: str
    text: str
    words_per_minute: int = 165
    pitch: int = 50


def fresh_sentence(rng: random.Random, used: set[str]) -> str:
    """A command, a string of digits or a spelling that no set has yet."""
    while True:
        kind = rng.random()
        if kind < 0.4:
            words = [rng.choice(slot.split("|")) for slot in rng.choice(COMMANDS)]
        elif kind < 0.62:
            words = [
                rng.choice(["", "call", "dial"]),
                *rng.choices(DIGITS.split(), k=rng.randint(3, 6)),
            ]
        else:
            words = ["spell", *rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 6))]
        sentence = " ".join(filter(None, words))
        if sentence not in used:
            used.add(sentence)
            return sentence


def speak(line: Line, noise: np.random.Generator) -> np.ndarray:
    # Alone, "a" would be read as the article, so it is given as phonemes.
    words = ["[['eI]]" if word == "a" else word for word in line.text.split()]
    options = [
        "-v",
        line.voice,
        "-s",
        str(line.words_per_minute),
        "-p",
        str(line.pitch),
        "-a",
        "60",
    ]
    command = ["espeak-ng", "--stdout", "-z", *options, " ".join(words)]
    samples, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
    samples = np.pad(soxr.resample(samples, rate, RATE), RATE // 10)
    samples = np.pad(samples, (0, -len(samples) % (RATE // 100)))  # so that times are round
    # No recording is digitally silent.
    return 0.6 * samples / np.abs(samples).max() + noise.normal(0, 5e-4, len(samples))


def write_opus(path: Path, samples: np.ndarray, kilobits: int) -> None:
    path.parent.mkdir(exist_ok=True)
    raw = ["--raw", "--raw-rate", str(RATE), "--raw-chan", "1"]
    coding = ["--bitrate", str(kilobits), "--padding", "0", "--serial", "1"]
    pcm = (samples * 32767).astype("<i2").tobytes()
    subprocess.run(["opusenc", "--quiet", *raw, *coding, "-", path], input=pcm, check=True)


def write_folder(folder: Path, lines: list[Line], kilobits: int, file_each: bool) -> None:
    """A Kaldi data folder, with a file for each utterance or a long recording for each voice."""
    folder.mkdir(parents=True)
    noise = np.random.default_rng(0)
    tables, recordings = defaultdict(list), defaultdict(list)
    for number, line in enumerate(lines):
        speaker = line.voice.partition("+")[2].lower()
        key = f"{speaker}-{folder.name}{number:03}"
        recording = key if file_each else f"{speaker}-{folder.name}"
        start = sum(map(len, recordings[recording]))
        recordings[recording].append(samples := speak(line, noise))
        tables["text"].append(f"{key} {line.text}")
        tables["utt2spk"].append(f"{key} {speaker}")
        if not file_each:
            times = f"{start / RATE:.2f} {(start + len(samples)) / RATE:.2f}"
            tables["segments"].append(f"{key} {recording} {times}")
    for recording, pieces in recordings.items():
        write_opus(folder / "audio" / f"{recording}.opus", np.concatenate(pieces), kilobits)
        tables["wav.scp"].append(f"{recording} audio/{recording}.opus")
    for name, rows in tables.items():
        (folder / name).write_text("".join(f"{row}\n" for row in sorted(rows)))


def main() -> None:
    rng, used = random.Random(0), set[str]()
    for corpus in ("embedded", "embedded-voice"):
        shutil.rmtree(HERE / corpus, ignore_errors=True)
    for split, variants in VOICES.items():
        voices = [f"{ACCENTS[i % len(ACCENTS)]}+{name}" for i, name in enumerate(variants.split())]
        lines = [
            Line(voice, fresh_sentence(rng, used), rng.randint(150, 190), rng.randint(35, 65))
            for voice in voices
            for _ in range(SENTENCES_PER_VOICE[split])
        ]
        write_folder(HERE / "embedded" / split, lines, kilobits=16, file_each=split == "test")
    for split, count in NARRATOR_SENTENCES.items():
        lines = [Line(NARRATOR, fresh_sentence(rng, used)) for _ in range(count)]
        write_folder(HERE / "embedded-voice" / split, lines, kilobits=24, file_each=False)


if __name__ == "__main__":
    main()
