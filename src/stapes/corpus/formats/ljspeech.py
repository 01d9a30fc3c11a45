"""LJSpeech's layout: wavs/ beside a metadata.csv that is separated by `|` and has no header."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.columns import chosen_columns, is_header
from stapes.corpus.formats.text_columns import is_repetitive
from stapes.errors import StapesError
from stapes.io.tables import rows_without_header
from stapes.io.text_files import numbered_lines, raw_lines

DESCRIPTION = "LJSpeech: a folder with wavs/ and a metadata.csv of id|text|normalised text"


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return the one set of an LJSpeech folder, or of its `metadata.csv`."""
    listing = path / "metadata.csv" if path.is_dir() else path
    if listing.name != "metadata.csv" or not (
        listing.is_file() and listing.with_name("wavs").is_dir()
    ):
        return {}
    cells = next(numbered_lines(listing), ("", ""))[1].split("|")
    if len(cells) == 1 or is_header(cells, chosen_columns(settings)):
        return {}
    return {listing.parent.name: partial(_read, listing)}


def _read(listing: Path) -> Iterator[Item]:
    folder = listing.with_name("wavs").resolve()
    rows = list(rows_without_header(raw_lines(listing), "|", width=3))
    triples = [cells for _, cells in rows if len(cells) == 3 and cells[2]]
    if is_repetitive([cells[2] for cells in triples]) and not is_repetitive(
        [cells[1] for cells in triples]
    ):
        raise StapesError(
            f"{listing}: its third column repeats a few values, such as {triples[0][2][:40]!r}, "
            "so it is no normalised text. Remove it."
        )
    yield Listing(str(listing))
    for number, (key, *texts) in rows:
        key, place = key.removesuffix(".wav"), f"{listing}:{number}"
        if len(texts) in (1, 2):
            yield Entry(
                key, f"{folder}/{key}.wav", texts[-1] or texts[0], folder.parent.name, place
            )
        else:
            yield Rejection(key, "write the line as id|text or id|text|normalised text.", place)


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
