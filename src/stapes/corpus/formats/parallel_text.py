"""Parallel text: tab-separated pairs with no known header, or two line-aligned files."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path

from stapes.corpus.entry import Entry, Item, Listing, Rejection, Row, Unread
from stapes.corpus.formats.columns import Columns
from stapes.corpus.formats.text_columns import is_heading, text_columns
from stapes.errors import StapesError
from stapes.io.tables import rows_without_header
from stapes.io.text_files import raw_lines, uncompressed_name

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


def read_aligned(file: Path, name: str, suffixes: tuple[str, str]) -> Iterator[Item]:
    """Yield pairs from two files whose lines correspond, such as `train.de` and `train.en`.

    `file` ends with the first of `suffixes`, and the file of translations with the second.
    """
    stem = uncompressed_name(file)
    other = file.with_name(stem[: -len(suffixes[0])] + suffixes[1] + file.name.removeprefix(stem))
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
