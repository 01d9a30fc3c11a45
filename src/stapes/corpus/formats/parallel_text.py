"""Sentences and their translations, in files without a header."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from stapes.corpus.entry import Entry, Row
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import raw_lines


def read_tabbed(file: Path, name: str) -> Iterator[Row]:
    """A third column, such as Tatoeba's credits, is passed over."""
    for number, line in raw_lines(file):
        if line.strip():
            text, translation, *_ = *line.split("\t"), ""
            yield _pair(name, file, number, text, translation)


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
