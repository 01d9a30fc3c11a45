"""CMU's AN4, in SphinxTrain's layout."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat
from stapes.io.text_files import numbered_lines

DESCRIPTION = "AN4: a folder with etc/an4_train.transcription and wav/"


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return AN4's `train` and `test` sets, if the folder is AN4 or holds it as `an4/`."""
    for root in (path, path / "an4"):
        if (root / "etc/an4_train.transcription").is_file():
            return {name: partial(_read, root, name) for name in ("train", "test")}
    return {}


def _read(root: Path, name: str) -> Iterator[Item]:
    listing, recordings = root / "etc" / f"an4_{name}.fileids", (root / "wav").resolve()
    files = {line.rpartition("/")[2]: (place, line) for place, line in numbered_lines(listing)}
    transcripts, transcribed = listing.with_suffix(".transcription"), set()
    yield from (Listing(str(listing)), Listing(str(transcripts)))
    for place, line in numbered_lines(transcripts):
        parsed = re.fullmatch(r"(.*)\(([^() \t]+)\)", line)
        if not parsed:
            yield Rejection("", "the line does not end with its id. Add it, in brackets.", place)
            continue
        text, key = parsed.groups()
        transcribed.add(key)
        if key not in files:
            yield Rejection(key, f"{listing.name} does not list it. Add its path there.", place)
            continue
        stem = os.path.normpath(os.path.join(recordings, files[key][1]))
        audio = f"{stem}.sph" if os.path.exists(f"{stem}.sph") else f"{stem}.wav"
        yield Entry(key, audio, re.sub("</?s>", " ", text), stem.split("/")[-2], place)
    for key, (place, _) in files.items():
        if key not in transcribed:
            yield Rejection(key, "it has no transcript. Add one, or remove this line.", place)


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
