"""Sentences and their translations, in files without a header."""

import logging
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from stapes.corpus.entry import Entry, Row
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import raw_lines

log = logging.getLogger(__name__)


def read_tabbed(file: Path, name: str) -> Iterator[Row]:
    """Columns of numbers are ids, and further ones, such as Tatoeba's credits, are passed over.

    With only one column left, it is plain text.
    """
    rows = ((number, line.split("\t")) for number, line in raw_lines(file) if line.strip())
    sample = list(islice(rows, 200))
    columns = zip_longest(*(cells for _, cells in sample), fillvalue="0")
    chosen = [at for at, own in enumerate(columns) if not "".join(own).isdecimal()][:2] or [0, 1]
    for number, cells in chain(sample, rows):
        texts = [_unquoted(cells[at]) if at < len(cells) else "" for at in chosen]
        if number == sample[0][0]:
            log.info("%s: has no header, and starts with %s", file, [text[:40] for text in texts])
        if len(texts) == 2:
            yield _pair(name, file, number, *texts)
        else:
            yield Entry(f"{name}-{number:07}", "", texts[0], "", f"{file}:{number}")


def _unquoted(cell: str) -> str:
    """A spreadsheet puts a cell that has quotes in quotes, and doubles its own."""
    inner = cell[1:-1]
    if cell == f'"{inner}"' and '""' in inner and '"' not in inner.replace('""', ""):
        return inner.replace('""', '"')
    return cell


def read_aligned(file: Path, name: str, suffixes: tuple[str, str]) -> Iterator[Row]:
    stem, zipped = file.name.removesuffix(".gz"), ".gz" * (file.suffix == ".gz")
    other = file.with_name(stem[: -len(suffixes[0])] + suffixes[1] + zipped)
    for first, second in zip_longest(raw_lines(file), raw_lines(other)):
        number, line = first or second
        if not (first and second):
            if line.strip():
                longer, shorter = (file, other) if first else (other, file)
                raise StapesError(
                    f"{longer}:{number}: {shorter.name} has ended. Give both files a line for "
                    "each sentence."
                )
        elif line.strip() or second[1].strip():
            yield _pair(name, file, number, line, second[1])


def _pair(name: str, file: Path, number: int, text: str, translation: str) -> Row:
    key, place = f"{name}-{number:07}", f"{file}:{number}"
    if not (text.strip() and translation.strip()):
        return Rejection(key, "it lacks a text or its translation. Give both, or neither.", place)
    return Entry(key, "", text.strip(), "", place, translation=translation.strip())
