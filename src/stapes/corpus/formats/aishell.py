"""AISHELL-1: one transcript file, and the audio in wav/SPLIT/SPEAKER/."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.keyed import split_key
from stapes.errors import StapesError
from stapes.io.text_files import numbered_lines

DESCRIPTION = "AISHELL: a folder with transcript/aishell_transcript*.txt and wav/"


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for each folder in `wav/`, if the folder is AISHELL's."""
    for root in (path, path / "data_aishell"):
        for transcript in root.glob("transcript/aishell_transcript*.txt"):
            names = sorted(folder.name for folder in root.glob("wav/*") if folder.is_dir())
            if not names:
                raise StapesError(f"{root / 'wav'}: has no folders. Unpack the archives in it.")
            # A transcript with no audio has no split either. The last set, train, rejects it.
            return {n: partial(_read, transcript, root / "wav" / n, n == names[-1]) for n in names}
    return {}


def _read(transcript: Path, folder: Path, rejects_orphans: bool) -> Iterator[Item]:
    all_audio = {file.stem: file for file in sorted(folder.parent.resolve().glob("*/*/*.wav"))}
    audio_of_set = {
        key: file for key, file in all_audio.items() if file.parents[1].name == folder.name
    }
    untranscribed = dict(audio_of_set)
    yield Listing(str(transcript))
    for place, line in numbered_lines(transcript):
        key, text = split_key(line, all_audio)
        if key in audio_of_set:
            untranscribed.pop(key, None)
            yield Entry(key, str(audio_of_set[key]), text, audio_of_set[key].parent.name, place)
        elif rejects_orphans and key not in all_audio:
            yield Rejection(key, f"there is no {key}.wav. Unpack every archive in wav/.", place)
    for key, file in untranscribed.items():
        yield Rejection(key, f"it has no transcript. Add one to {transcript.name}.", str(file))


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
