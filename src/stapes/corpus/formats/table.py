"""CSV and TSV with a header, as spreadsheets, Common Voice and neural_sp write them."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stapes.audio.reading import SUFFIXES
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Row, Unusable
from stapes.corpus.formats.fields import RowReader, choose_columns, is_header
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import LONGEST_LINE, raw_lines

log = logging.getLogger(__name__)

SEPARATORS = "\t,;|"
ABOVE_HEADER = 30  # the most lines of titles
LINES_IN_CELL = 30
FILE_NAME = re.compile(rf"({'|'.join(map(re.escape, [*SUFFIXES, '.ark']))})\b", re.IGNORECASE)


def find_header(path: Path, settings: PrepareSettings) -> tuple[int, str, list[str]] | None:
    """Its line number, the separator and the names."""
    for number, line in islice(raw_lines(path), ABOVE_HEADER):
        for separator in SEPARATORS:
            names = _cells(line[:10000], separator) or []
            if is_header(names, settings):
                return number, separator, names
    return None


def read(path: Path, settings: PrepareSettings) -> Iterator[Row]:
    if not (header := find_header(path, settings)):
        raise StapesError(
            f"{path}: has no header that names an audio and a text column. Start it with a line "
            "such as 'audio,text,speaker', or set prepare.columns.audio and prepare.columns.text."
        )
    header_line, separator, names = header
    try:
        columns = choose_columns(names, f"{path}:{header_line}", settings)
    except Unusable as fault:
        raise StapesError(f"{path}:{header_line}: {fault}") from None
    if "start" in columns and not columns.keys() & {"end", "duration"}:
        log.warning("%s: has no end column, so clips run to the ends of their files.", path)
    if unused := [name for name in names if name and name not in columns.values()]:
        log.info("%s: not using the columns %s", path, ", ".join(unused))
    text_at = names.index(columns["text"])
    width = max(at for at, name in enumerate(names) if name) + 1
    to_row = RowReader(path, settings, duration_cuts=False)
    lines = islice(raw_lines(path), header_line, None)
    for number, cells in _records(lines, separator, len(names)):
        if not any(cells) or cells == names:
            continue
        if any(cells[width:]) or len(cells) <= text_at:
            problem = f"it has {len(cells)} cells, and the header {width}"
            remedy = f"Fill each column, and put a cell with {separator!r} in double quotes."
            yield Rejection("", f"{problem}. {remedy}", f"{path}:{number}")
        else:
            cells += [""] * (width - len(cells))
            yield to_row(dict(zip(names[:width], cells, strict=False)), f"{path}:{number}")


def _records(
    lines: Iterator[tuple[int, str]], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """A quote that is never closed is taken as text. `csv` would let it swallow the next rows."""
    ahead: deque[tuple[int, str]] = deque()
    while first := (ahead.popleft() if ahead else next(lines, None)):
        number, line = first
        cells = _cells(line, separator)
        if cells is None:
            ahead.extend(islice(lines, LINES_IN_CELL - len(ahead)))
            joined = line
            for count, (_, following) in enumerate(list(ahead), 1):
                joined += f"\n{following}"
                if (whole := _cells(joined, separator)) is None:
                    continue
                if len(whole) <= width and not any(
                    "\n" in c and FILE_NAME.search(c) for c in whole
                ):
                    cells = whole
                    for _ in range(count):
                        ahead.popleft()
                break
        yield number, [cell.strip() for cell in line.split(separator)] if cells is None else cells


def _cells(text: str, separator: str) -> list[str] | None:
    """None if its quotes do not follow the rules of CSV."""
    if '"' not in text:
        return [cell.strip() for cell in text.split(separator)]
    csv.field_size_limit(LONGEST_LINE)
    try:
        [cells] = csv.reader(
            [text.rstrip(" ")], delimiter=separator, strict=True, skipinitialspace=True
        )
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]
