"""python -m benchmarks.curation segment|audit|memory MODEL DATA SPLITS WORK [SETTINGS]: plant
faults in a prepared corpus, and measure how well the command finds them.

`segment` gets each document's or speaker's utterances as one recording, after a preamble. A tenth
are missing from its text, and as many are in the text that were never spoken. It is given the text
with a line for each utterance, and then as one line. `audit` gets the utterances with 5% of their
labels spoilt: swapped for another's, cut short, or with one word changed. `memory` has
`segment` cut one such recording of an hour, and one of ten, each in a process of its own.
"""

import os
import random
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from stapes.corpus.manifest import Utterance, read_split
from stapes.io.files import read_json_lines, write_json_lines
from stapes.recipe import Recipe, load_recipe
from stapes.recognition.inputs import input_of
from stapes.stages.audit import audit
from stapes.stages.segment import segment

RATE, LOOSE_SHARE, SPOILT_SHARE = 16000, 0.1, 0.05


class Spoken(NamedTuple):
    start: float
    end: float
    words: list[str]
    is_written: bool


def write_loosely(
    file: Path, utterances: Sequence[Utterance], others: Sequence[Utterance], rng: random.Random
) -> tuple[list[Spoken], list[str]]:
    """Join the utterances into a recording. Returns what is in it, and its transcript's lines."""
    spoken, lines, now = [], [], 0.0
    with soundfile.SoundFile(file, "w", RATE, 1) as sound:
        for place, utterance in enumerate([*rng.sample(others, 2), *utterances]):
            sound.write(samples := input_of(utterance, RATE).numpy())
            is_written = place >= 2 and rng.random() > LOOSE_SHARE
            lines += [rng.choice(others).text] * (rng.random() < LOOSE_SHARE)
            lines += [utterance.text] * is_written
            end = now + len(samples) / RATE
            spoken.append(Spoken(now, now := end, utterance.text.split(), is_written))
    return spoken, lines


def judge_segments(rows: Sequence[dict], spoken: Sequence[Spoken]) -> Counter[str]:
    """Count the words of a recording's segments, and the errors against what is said in them.

    The truth has no word times. So where a segment has a part of an utterance, it is held to the
    run of its words that suits it best. That does not count a cut that is a word early or late.
    """
    counts = Counter(matching=sum(len(each.words) for each in spoken if each.is_written))
    for row in rows:
        start, end, words = row["start"], row["end"], row["text"].split()
        inside = [s for s in spoken if min(end, s.end) - max(start, s.start) > 0.5] or [
            max(spoken, key=lambda s: min(end, s.end) - max(start, s.start))
        ]
        said = [word for each in inside for word in each.words]
        skips = range(len(inside[0].words) if start > inside[0].start + 0.3 else 1)
        drops = range(len(inside[-1].words) if end < inside[-1].end - 0.3 else 1)
        runs = (said[skip : len(said) - drop] for skip in skips for drop in drops)
        counts.update(kept=len(words), wrong=min(Levenshtein.distance(words, r) for r in runs))
    return counts


def _recipe(stage: str, model: str, settings: str) -> Recipe:
    return load_recipe("rnnt", f"{stage}.model={shlex.quote(model)} {settings}")


def measure_segment(model: str, utterances: Sequence[Utterance], work: Path, settings: str) -> None:
    rng, groups = random.Random(0), defaultdict(list)
    for utterance in utterances:
        groups[utterance.document or utterance.speaker].append(utterance)
    (source := work / "recordings").mkdir(parents=True, exist_ok=True)
    planted = {}
    for name, own in groups.items():
        others = [each for key, group in groups.items() if key != name for each in group]
        planted[name] = write_loosely(source / f"{name}.flac", own, others, rng)
    for form, separator in (("in lines", "\n"), ("as one line", " ")):
        for name, (_, lines) in planted.items():
            (source / f"{name}.txt").write_text(separator.join(lines))
        segment(source, work / "segments", _recipe("segment", model, settings))
        rows, counts = read_json_lines(work / "segments/segments.jsonl"), Counter[str]()
        for name, (spoken, _) in planted.items():
            counts += judge_segments([row for row in rows if row["speaker"] == name], spoken)
        kept = (counts["kept"] - counts["wrong"]) / counts["matching"]
        print(
            f"{form}: kept {kept:.1%} of {counts['matching']} matching words, and "
            f"{counts['wrong'] / counts['kept']:.2%} of the kept ones are wrong"
        )


def spoilt(text: str, kind: str, texts: Sequence[str], rng: random.Random) -> str:
    """The text with a fault of this kind. It may come back as it was."""
    words = text.split()
    if kind == "swapped":
        return rng.choice(texts)
    if kind == "cut short":
        return " ".join(words[: max(1, len(words) * 2 // 3)])
    words[rng.randrange(len(words))] = rng.choice(rng.choice(texts).split())
    return " ".join(words)


def measure_audit(model: str, utterances: Sequence[Utterance], work: Path, settings: str) -> None:
    rng, labels = random.Random(0), {utterance.id: utterance.text for utterance in utterances}
    texts, faults = list(labels.values()), dict[str, str]()
    for key in rng.sample(sorted(labels), len(labels)):
        kind = ("swapped", "cut short", "one word")[len(faults) % 3]
        if len(faults) >= SPOILT_SHARE * len(labels):
            break
        if (text := spoilt(labels[key], kind, texts, rng)).lower() != labels[key].lower():
            labels[key], faults[key] = text, kind
    rows = (
        {"id": u.id, "audio": u.audio, "start": u.start, "duration": u.duration}
        | {"text": labels[u.id]}
        for u in utterances
    )
    write_json_lines(work / "spoilt.jsonl", rows)
    ranking = audit(work / "spoilt.jsonl", work / "audit", _recipe("audit", model, settings)) or []
    top = {row["id"] for row in ranking[: len(ranking) // 10]}
    found = Counter(kind for key, kind in faults.items() if key in top)
    by_kind = ", ".join(f"{k} {found[k]} of {n}" for k, n in Counter(faults.values()).items())
    print(
        f"{np.mean([key in top for key in faults]):.0%} of the faults in the top tenth: {by_kind}"
    )


def measure_memory(model: str, utterances: Sequence[Utterance], work: Path, settings: str) -> None:
    rng, mean_seconds = random.Random(0), np.mean([u.duration for u in utterances])
    work.mkdir(parents=True, exist_ok=True)
    for hours in (1, 10):
        drawn = rng.choices(utterances, k=round(3600 * hours / mean_seconds))
        _, lines = write_loosely(file := work / f"{hours}.flac", drawn, utterances, rng)
        file.with_suffix(".txt").write_text("\n".join(lines))
        options = (
            f"--model={model}",
            f"--source={file}",
            f"--out={work}/{hours}",
            f"--set={settings}",
        )
        process = subprocess.Popen([sys.executable, "-m", "stapes", "segment", *options])
        *_, usage = os.wait4(process.pid, 0)
        print(f"{hours} h: {usage.ru_maxrss / 1e3:.0f} MB at most, {usage.ru_utime:.0f} s of CPU")


if __name__ == "__main__":
    command, model, data, split, work, *settings = sys.argv[1:]
    measure = {"segment": measure_segment, "audit": measure_audit, "memory": measure_memory}[
        command
    ]
    utterances = [each for name in split.split(",") for each in read_split(Path(data), name)]
    measure(model, utterances, Path(work), " ".join(settings))
