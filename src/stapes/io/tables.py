"""The one reader of CSV and TSV, as people and spreadsheets save them.

It takes numbered lines, as `text_files.raw_lines` gives them, and knows nothing of what the columns
mean. Python's `csv` alone would let one stray quote swallow the rows after it.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from stapes.io.text_files import LONGEST_LINE

SEPARATORS = "\t,;|"
ABOVE_HEADER = 30  # how many lines are searched for the header
LONGEST_HEADER = 10_000  # characters
ID_OR_FILE = r"([A-Za-z][!-~]{0,200}[0-9]|[!-~]{1,200}\.[A-Za-z][A-Za-z0-9]{2,3})"

Line = tuple[int, str]  # a line's number and text


@dataclass(frozen=True)
class Table:
    """A CSV or TSV file whose header has been found, and whose rows are still to be read."""

    header_line: int
    names: list[str]  # of the columns; "" for a column without a name
    titles: list[Line]  # the lines above the header that have a cell for every column
    separator: str
    padded: bool  # the header has a space after each separator
    body: Iterator[Line]

    def rows(self, needed: str) -> Iterator[tuple[int, dict[str, str] | str]]:
        """Yield each row's line number, with either its cells by column name or an error message.

        Empty rows and repeats of the header are skipped. A row may lack its last cells, as long as
        it reaches the column `needed`. The rows can be read only once.
        """
        names, width, fewest = self.names, len(self.names), self.names.index(needed) + 1
        for number, cells in _records(self.body, self.separator, width, self.padded, _cells):
            if not any(cells) or cells[:width] == names:
                continue
            if len(cells) != width:
                if len(cells) < fewest or any(cells[width:]):
                    problem = (
                        f"it has {len(cells)} cells, and the header {width}. Fill each column, "
                        f"and put a cell with {self.separator!r} in double quotes."
                    )
                    yield number, problem
                    continue
                cells += [""] * (width - len(cells))
            yield number, dict(zip(names, cells, strict=False))


def find_table(lines: Iterable[Line], is_header: Callable[[list[str]], bool]) -> Table | None:
    """Find the first line whose cells `is_header` accepts, trying each separator. None if none."""
    lines, above = iter(lines), list[Line]()
    for number, line in islice(lines, ABOVE_HEADER):
        for separator in SEPARATORS:
            names = _cells(line[:LONGEST_HEADER], separator) or []
            if is_header(names):
                while not names[-1]:
                    names.pop()
                titles = [title for title in above if _filled(title[1], separator) >= len(names)]
                padded = not _bare_separators(line, separator)
                return Table(number, names, titles, separator, padded, lines)
        above.append((number, line))
    return None


def rows_without_header(
    lines: Iterable[Line], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each non-empty row. `width` cells are expected.

    Programs usually write such files without quoting, so quotes are kept as text unless a
    spreadsheet clearly added them: around every text cell, or around a cell that has doubled
    quotes, a separator or a line break.
    """
    lines = iter(lines)
    start = list(islice(lines, ABOVE_HEADER))
    texts = [cell for _, line in start for cell in _plain_cells(line, separator)]
    all_quoted = all(cell[0] == cell[-1] == '"' for cell in texts if any(map(str.isalpha, cell)))
    split = _cells if all_quoted else partial(_literal_cells, width=width)
    records = _records(chain(start, lines), separator, width, False, split)
    return ((number, cells) for number, cells in records if any(cells))


def _records(
    lines: Iterator[Line],
    separator: str,
    width: int,
    padded: bool,
    split: Callable[[str, str], list[str] | None],
) -> Iterator[tuple[int, list[str]]]:
    """Split lines into rows of cells. Quotes that break the rules of CSV are kept as text."""
    ahead: deque[Line] = deque()
    while first := (ahead.popleft() if ahead else next(lines, None)):
        number, line = first
        if '"' not in line:
            yield number, _plain_cells(line, separator)
            continue
        cells = split(line, separator)
        if cells is None:
            cells, taken = _over_several_lines(line, ahead, lines, separator, width)
            if not cells or any(cells[width:]) or _hides_rows(cells, separator, width, padded):
                cells, taken = _plain_cells(line, separator), 0
            for _ in range(taken):
                ahead.popleft()
        elif separator == "\t" and len(cells) < width == line.count("\t") + 1:
            # A quotation runs from one cell into another.
            cells = _plain_cells(line, separator)
        yield number, cells


def _over_several_lines(
    first: str, ahead: deque[Line], lines: Iterator[Line], separator: str, width: int
) -> tuple[list[str], int]:
    """Parse a row whose quoted cell continues past the line `first`.

    Lines move from `lines` to the look-ahead buffer `ahead` as they are needed.

    Returns:
        The cells, or none if there is no such row, and how many lines of `ahead` the row takes.
    """
    if _cells(first + '"', separator) is None:  # its quotes are wrong, not merely open
        return [], 0
    parts, size = [first], len(first)
    while size < LONGEST_LINE:
        if len(ahead) < len(parts):
            if (following := next(lines, None)) is None:
                break
            ahead.append(following)
        parts.append(line := ahead[len(parts) - 1][1])
        size += len(line) + 1
        if '"' in line.replace('""', ""):
            joined = "\n".join(parts)
            if cells := _cells(joined, separator):
                return cells, len(parts) - 1
            reopened = _cells(joined + '"', separator)
            if not reopened or len(reopened) > width:
                break
    return [], 0


def _hides_rows(cells: list[str], separator: str, width: int, padded: bool) -> bool:
    """Whether a multi-line cell is really several rows that lie between two stray quotes.

    Such rows contain separators. Prose has commas too, but with a space after each, and its lines
    do not start with an id or a file name.
    """
    for cell in cells:
        if breaks := len(re.findall("\n+", cell)):
            spaced = padded or re.search(f"\n{ID_OR_FILE}{re.escape(separator)}", cell)
            inside = cell.count(separator) if spaced else _bare_separators(cell, separator)
            if 2 * inside > breaks * (width - 1):
                return True
    return False


def _bare_separators(text: str, separator: str) -> int:
    """Count the separators that no space follows. Every tab counts."""
    if separator == "\t":
        return text.count(separator)
    return len(re.findall(re.escape(separator) + r"(?!\s)", text))


def _filled(line: str, separator: str) -> int:
    return sum(map(bool, _plain_cells(line, separator)))


def _plain_cells(line: str, separator: str) -> list[str]:
    return list(map(str.strip, line.split(separator)))


def _cells(text: str, separator: str) -> list[str] | None:
    """Split a row as CSV. None if its quotes break the rules of CSV."""
    if '"' not in text:
        return _plain_cells(text, separator)
    csv.field_size_limit(2 * LONGEST_LINE)
    try:
        [cells] = csv.reader(
            [text.rstrip(" ")], delimiter=separator, strict=True, skipinitialspace=True
        )
    except csv.Error:
        return None
    return list(map(str.strip, cells))


def _literal_cells(line: str, separator: str, width: int) -> list[str] | None:
    """Split a row, keeping quotes as text where possible. None if a quote is left open."""
    plain, quoted = _plain_cells(line, separator), _cells(line, separator)
    if quoted is None and line.count('"') % 2:
        return None
    return quoted if quoted and len(quoted) == width < len(plain) else list(map(_unquoted, plain))


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting of a cell that has quotes: around it, and doubled inside."""
    inner = cell[1:-1]
    if cell == f'"{inner}"' and '""' in inner and '"' not in inner.replace('""', ""):
        return inner.replace('""', '"')
    return cell
