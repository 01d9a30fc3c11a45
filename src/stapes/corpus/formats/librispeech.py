"""LibriSpeech's layout: SUBSET/SPEAKER/CHAPTER/, with a transcript file per chapter."""

from collections.abc import Iterator
from pathlib import Path

from stapes.corpus.entry import Entry, Row, split_among
from stapes.corpus.manifest import Rejection
from stapes.files import numbered_lines

LAYOUT = "LibriSpeech: a subset with SPEAKER/CHAPTER/*.trans.txt, or a folder of subsets"


def matches(folder: Path) -> bool:
    return bool(_transcripts(folder))


def read(folder: Path) -> Iterator[Row]:
    transcripts = _transcripts(folder)
    subsets = {path.parents[2] for path in transcripts}
    for path in transcripts:
        split = split_among(path.parents[2], subsets)
        untranscribed = set(path.parent.glob("*.flac"))
        for place, line in numbered_lines(path):
            key, *words = line.split()
            audio = path.parent / f"{key}.flac"
            untranscribed.discard(audio)
            yield Entry(key, audio, " ".join(words), path.parents[1].name, place, split)
        for audio in sorted(untranscribed):
            yield Rejection(
                audio.stem, f"it has no transcript. Add one to {path.name}.", str(audio), split
            )


def _transcripts(folder: Path) -> list[Path]:
    for depth in ("*/*/", "*/*/*/", "LibriSpeech/*/*/*/"):
        if found := sorted(folder.glob(f"{depth}*.trans.txt")):
            return found
    return []
