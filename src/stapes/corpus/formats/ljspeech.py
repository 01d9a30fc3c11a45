"""LJSpeech's layout: metadata.csv, with bars and no header, beside wavs/."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Row, Sets
from stapes.corpus.formats.fields import is_header
from stapes.corpus.manifest import Rejection
from stapes.text_files import numbered_lines

LAYOUT = "LJSpeech: a folder with wavs/ and a metadata.csv of id|text|normalised text"


def sets(path: Path, settings: PrepareSettings) -> Sets:
    listing = path / "metadata.csv" if path.is_dir() else path
    if listing.name != "metadata.csv" or not (
        listing.is_file() and listing.with_name("wavs").is_dir()
    ):
        return {}
    cells = next(numbered_lines(listing), ("", ""))[1].split("|")
    if len(cells) == 1 or is_header(cells, settings):
        return {}
    return {listing.parent.name: partial(_read, listing)}


def _read(listing: Path) -> Iterator[Row]:
    folder = listing.with_name("wavs").resolve()
    for place, line in numbered_lines(listing):
        key, *texts = (cell.strip() for cell in line.split("|"))
        key = key.removesuffix(".wav")
        if len(texts) in (1, 2):
            yield Entry(
                key, f"{folder}/{key}.wav", texts[-1] or texts[0], folder.parent.name, place
            )
        else:
            yield Rejection(key, "write the line as id|text or id|text|normalised text.", place)
