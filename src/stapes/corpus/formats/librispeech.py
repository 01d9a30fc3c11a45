"""LibriSpeech's layout: SUBSET/SPEAKER/CHAPTER/, with a transcript file per chapter."""

from collections.abc import Iterator
from pathlib import Path

from stapes.corpus.entry import Entry, Row, split_named
from stapes.corpus.manifest import Rejection
from stapes.files import numbered_lines

LAYOUT = "LibriSpeech: a subset with SPEAKER/CHAPTER/*.trans.txt, or a folder of subsets"


def matches(folder: Path) -> bool:
    return bool(_transcripts(folder))


def read(folder: Path) -> Iterator[Row]:
    transcripts = _transcripts(folder)
    subsets = {path.parents[2].name for path in transcripts}
    for path in transcripts:
        # One subset alone is the whole corpus, even if it is called dev-clean.
        split = (len(subsets) > 1 and split_named(path.parents[2].name)) or "train"
        untranscribed = set(path.parent.glob("*.flac"))
        for place, line in numbered_lines(path):
            key, *words = line.split()
            audio = path.parent / f"{key}.flac"
            untranscribed.discard(audio)
            yield Entry(key, audio, " ".join(words), path.parents[1].name, place, split)
        for audio in sorted(untranscribed):
            yield Rejection(
                audio.stem, f"it has no transcript. Add one to {path.name}.", str(audio)
            )


def _transcripts(folder: Path) -> list[Path]:
    for depth in ("*/*/", "*/*/*/", "LibriSpeech/*/*/*/"):
        if found := sorted(folder.glob(f"{depth}*.trans.txt")):
            return found
    return []
