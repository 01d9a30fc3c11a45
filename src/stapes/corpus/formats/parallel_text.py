"""Parallel text: tab-separated pairs with no known header, or two line-aligned files."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Row, Unread
from stapes.corpus.formats.columns import Columns
from stapes.corpus.formats.text_columns import LANGUAGES, is_heading, text_columns
from stapes.errors import StapesError, some_of
from stapes.io.tables import rows_without_header
from stapes.io.text_files import raw_lines, uncompressed_name

log = logging.getLogger(__name__)

SRC = re.compile(r"(?<![^-_.])src(?=[-_.])")
SAMPLE = 1000  # how many rows are read to recognise the columns


def read_tabbed(file: Path, name: str, chosen: Columns) -> Iterator[Item]:
    """Yield pairs from the first two columns of text, or plain text if there is only one."""
    lines = raw_lines(file)
    start = list(islice(lines, SAMPLE))
    widths = Counter(line.count("\t") + 1 for _, line in start if line.strip())
    width = max(widths, key=widths.__getitem__, default=2)
    rows = rows_without_header(chain(start, lines), "\t", width)
    sample = list(islice(rows, SAMPLE))
    yield Listing(str(file))
    # A column that a tenth of the rows have is optional. A rarer one comes from a tab in a text.
    lengths = sorted((len(cells) for _, cells in sample), reverse=True)
    width = max([width, *lengths[max(1, len(lengths) // 10) :][:1]])
    titles = list(takewhile(lambda row: not any(row[1][1:]), sample))
    header: list[str] = []
    if is_heading([cells for _, cells in sample[len(titles) :]], chosen):
        (number, header), *sample = sample[len(titles) :]
        yield from (Unread(f"{file}:{line}", "it is above the header.") for line, _ in titles)
        yield Unread(f"{file}:{number}", f"it was taken for a header: {', '.join(header)}.")
    columns, others = text_columns([cells[:width] for _, cells in sample], header, chosen, file)
    for column, why_unread in others.items():
        yield Unread(f"{file}, column {column + 1}", why_unread)
    for number, cells in chain(sample, rows):
        if cells == header:
            continue
        texts = [cells[column] if column < len(cells) else "" for column in columns]
        key, place = f"{name}-{number:07}", f"{file}:{number}"
        if any(cells[width:]):
            reason = (
                f"it has {len(cells)} cells, and the others {width}. Remove the tab in its text."
            )
            yield Rejection(key, reason, place)
        elif len(texts) == 2:
            yield _pair(name, file, number, *texts)
        elif texts[0]:
            yield Entry(key, "", texts[0], "", place)
        else:
            yield Rejection(key, f"it has no text in column {columns[0] + 1}. Fill that in.", place)


def aligned_files(files: Sequence[Path], settings: PrepareSettings) -> dict[Path, tuple[Path, str]]:
    """Find the files whose lines correspond, among those of a corpus.

    They end in `prepare.suffixes`, or in two languages' codes such as `train.de` and `train.en`, or
    have OpenNMT's `src` and `tgt` in their names.

    Returns:
        For each file of sources, that of its translations, and its name without those marks.
    """
    suffixes = settings.suffixes if settings.is_unusual("suffixes") else _languages_of(files)
    source, target = suffixes or settings.suffixes
    found = {}
    for file in files:
        name, twin = uncompressed_name(file), file.with_name(SRC.sub("tgt", file.name, 1))
        if name.lower().endswith(f".{source.lower()}"):
            stem = name[: -len(source) - 1]
            found[file] = file.with_name(f"{stem}.{target}{file.name.removeprefix(name)}"), stem
        elif name.lower().endswith(".txt") and twin != file and twin.is_file():
            stem = SRC.sub("", name, 1)[: -len(".txt")]
            found[file] = twin, re.sub("[-_.]+", "-", stem).strip("-")
    return found


def _languages_of(files: Sequence[Path]) -> tuple[str, str] | None:
    """The source and target language of any files such as `train.en` and `train.zh`."""
    by_stem = defaultdict(set)
    for file in files:
        stem, _, suffix = uncompressed_name(file).rpartition(".")
        if stem and len(suffix) <= 3 and suffix in LANGUAGES.split():
            by_stem[file.with_name(stem)].add(suffix)
    if not (paired := {stem: codes for stem, codes in by_stem.items() if len(codes) > 1}):
        return None
    first, second, *others = codes = sorted(set().union(*paired.values()))
    if others:
        raise StapesError(
            f"{min(paired).parent}: has texts in {some_of(codes)}. Choose the source and the "
            f"target, as with prepare.suffixes=[{first},{second}]."
        )
    is_named_backwards = any(f"{second}-{first}" in stem.name for stem in paired)
    return (second, first) if is_named_backwards else (first, second)


def read_aligned(file: Path, other: Path, name: str) -> Iterator[Item]:
    """Yield pairs from a file of sources and one of their translations, line by line."""
    log.info("%s is translated by %s.", file, other.name)
    yield from (Listing(str(file)), Listing(str(other)))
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
