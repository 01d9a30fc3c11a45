"""CSV and TSV with a header, as spreadsheets, Common Voice and neural_sp write them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.entry import Item, Rejection, Unread, Unusable
from stapes.corpus.formats.columns import Columns, choose_columns, is_header
from stapes.corpus.formats.fields import Fields, RowReader
from stapes.errors import StapesError
from stapes.io.tables import Table, find_table
from stapes.io.text_files import raw_lines


def read(path: Path, chosen: Columns) -> Iterator[Item]:
    """Yield a row for each line of a table. `chosen` holds the user's `prepare.columns`."""
    if not (table := find_table(raw_lines(path), partial(is_header, chosen=chosen))):
        raise StapesError(
            f"{path}: has no header that names an audio and a text column. Start it with a line "
            "such as 'audio,text,speaker', 'text,translation' for written pairs, or 'clean,noisy' "
            "for a denoiser; or name your columns in prepare.columns.audio and "
            "prepare.columns.text."
        )
    to_row = RowReader(path, chosen, duration_cuts=False)
    for item in named_rows(table, path, chosen):
        yield item if isinstance(item, Rejection) else to_row(item[1], item[0])
    for number, _ in table.titles:
        yield Unread(f"{path}:{number}", "it is above the header. If it is a row, move it below.")
    yield from to_row.remarks()


def named_rows(
    table: Table, path: Path, chosen: Columns, id_suffices: bool = False
) -> Iterator[tuple[str, Fields] | Rejection]:
    """Yield each row's place and its cells by column name, or a rejection if it is malformed.

    With `id_suffices`, a table of ids and texts is accepted although it names no audio.
    """
    name, header = str(path), f"{path}:{table.header_line}"
    try:
        columns = choose_columns(table.names, header, chosen, id_suffices)
    except Unusable as fault:
        raise StapesError(f"{header}: {fault}") from None
    for number, row in table.rows(needed=columns.get("text") or columns["noisy"]):
        place = f"{name}:{number}"
        yield Rejection("", row, place) if isinstance(row, str) else (place, row)
