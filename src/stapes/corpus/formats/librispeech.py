"""LibriSpeech's layout: SUBSET/SPEAKER/CHAPTER/, with a transcript file per chapter."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.keyed import split_key
from stapes.io.text_files import numbered_lines

DESCRIPTION = "LibriSpeech: a subset with SPEAKER/CHAPTER/*.trans.txt, or a folder of subsets"


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for each LibriSpeech subset, such as `dev-clean`, at or below the path."""
    subsets = groupby(_transcripts(path.resolve()), lambda transcript: transcript.parents[2].name)
    return {name: partial(_read, list(transcripts)) for name, transcripts in subsets}


def _read(transcripts: list[Path]) -> Iterator[Item]:
    untranscribed = set(transcripts[0].parents[2].glob("*/*/*.flac"))
    keys = {audio.stem for audio in untranscribed}
    for path in transcripts:
        yield Listing(str(path))
        for place, line in numbered_lines(path):
            key, text = split_key(line, keys)
            audio = path.parent / f"{key}.flac"
            untranscribed.discard(audio)
            yield Entry(key, str(audio), text, path.parents[1].name, place)
    for audio in sorted(untranscribed):
        reason = "it has no transcript. Add one to its chapter's .trans.txt."
        yield Rejection(audio.stem, reason, str(audio))


def _transcripts(folder: Path) -> list[Path]:
    for depth in ("*/*/", "*/*/*/", "LibriSpeech/*/*/*/"):
        if transcripts := sorted(folder.glob(f"{depth}*.trans.txt")):
            return transcripts
    return []


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
