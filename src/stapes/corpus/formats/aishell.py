"""AISHELL-1: one transcript file, and wav/SPLIT/SPEAKER/."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats.keyed import split_key
from stapes.errors import StapesError
from stapes.text_files import numbered_lines

LAYOUT = "AISHELL: a folder with transcript/aishell_transcript*.txt and wav/"


def sets(path: Path, settings: PrepareSettings) -> Sets:
    for root in (path, path / "data_aishell"):
        for transcript in root.glob("transcript/aishell_transcript*.txt"):
            names = sorted(folder.name for folder in root.glob("wav/*") if folder.is_dir())
            if not names:
                raise StapesError(f"{root / 'wav'}: has no folders. Unpack the archives in it.")
            # A transcript with no audio has no split either; the last set, train, lists it.
            return {n: partial(_read, transcript, root / "wav" / n, n == names[-1]) for n in names}
    return {}


def _read(transcript: Path, folder: Path, lists_strays: bool) -> Iterator[Item]:
    every = {file.stem: file for file in sorted(folder.parent.resolve().glob("*/*/*.wav"))}
    inside = {key: file for key, file in every.items() if file.parents[1].name == folder.name}
    untranscribed = dict(inside)
    yield Listing(str(transcript))
    for place, line in numbered_lines(transcript):
        key, text = split_key(line, every)
        if key in inside:
            untranscribed.pop(key, None)
            yield Entry(key, str(inside[key]), text, inside[key].parent.name, place)
        elif lists_strays and key not in every:
            yield Rejection(key, f"there is no {key}.wav. Unpack every archive in wav/.", place)
    for key, file in untranscribed.items():
        yield Rejection(key, f"it has no transcript. Add one to {transcript.name}.", str(file))
