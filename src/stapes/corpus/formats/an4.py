"""CMU's AN4, in SphinxTrain's layout."""

import re
from collections.abc import Iterator
from pathlib import Path

from stapes.corpus.entry import Entry, Row
from stapes.corpus.manifest import Rejection
from stapes.files import numbered_lines

LAYOUT = "AN4: a folder with etc/an4_train.transcription and wav/"


def matches(folder: Path) -> bool:
    return _root(folder) is not None


def read(folder: Path) -> Iterator[Row]:
    root = _root(folder) or folder
    for split in ("train", "test"):
        listing = root / "etc" / f"an4_{split}.fileids"
        files = {Path(line).name: (place, line) for place, line in numbered_lines(listing)}
        transcribed = set()
        for place, line in numbered_lines(listing.with_suffix(".transcription")):
            parsed = re.fullmatch(r"(.*)\(([^()\s]+)\)", line)
            if not parsed:
                yield Rejection(
                    "", "the line does not end with its id. Add it, in brackets.", place, split
                )
                continue
            text, key = parsed.groups()
            transcribed.add(key)
            if key not in files:
                yield Rejection(
                    key, f"{listing.name} does not list it. Add its path there.", place, split
                )
                continue
            stem = root / "wav" / files[key][1]
            sphere = Path(f"{stem}.sph")
            audio = sphere if sphere.exists() else Path(f"{stem}.wav")
            yield Entry(key, audio, re.sub("</?s>", " ", text), stem.parent.name, place, split)
        for key, (place, _) in files.items():
            if key not in transcribed:
                yield Rejection(
                    key, "it has no transcript. Add one, or remove this line.", place, split
                )


def _root(folder: Path) -> Path | None:
    candidates = (folder, folder / "an4")
    return next((c for c in candidates if (c / "etc/an4_train.transcription").is_file()), None)
