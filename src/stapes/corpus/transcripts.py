"""Reading only the texts of a table or a manifest, under the ids that `prepare` would give."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stapes.corpus.entry import Entry, Rejection
from stapes.corpus.formats import json_rows, table
from stapes.corpus.formats.columns import Columns, is_header, plain
from stapes.corpus.formats.fields import Fields, RowReader
from stapes.corpus.ids import give_ids
from stapes.errors import StapesError
from stapes.io.tables import Line, find_table
from stapes.io.text_files import uncompressed_name


def read_named_texts(
    path: Path, lines: Sequence[Line], preferred: Sequence[str] = (), chosen: Columns | None = None
) -> list[tuple[Entry, Fields]] | None:
    """Read the texts of a table or a JSON manifest, for scoring. No audio is opened.

    A row needs a text, and an id, a path or a translation.

    Args:
        path: The file, for messages and for finding the audio's paths.
        lines: The file's `raw_lines`.
        preferred: Column names, such as `pred_text`. If the file has one of them, that column is
            the text, and rows that lack it are left out.
        chosen: The user's `prepare.columns`.

    Returns:
        Each row's entry with all its fields, or None if the file is neither a table nor JSON.

    Raises:
        StapesError: If a row is so malformed that `prepare` would reject it.
    """

    def columns_for(names: Iterable[str]) -> Columns:
        present = {plain(name): name for name in names}
        text = next((present[plain(name)] for name in preferred if plain(name) in present), None)
        return {**(chosen or {}), **({"text": text} if text else {})}

    first = next((line.strip() for _, line in lines if line.strip()), "")
    if is_json := uncompressed_name(path).endswith(
        (".json", ".jsonl")
    ) or json_rows.JSON_START.match(first):
        if first.startswith("["):
            objects = json_rows.objects_of_array("\n".join(line for _, line in lines), path)
        else:
            filled = ((f"{path}:{number}", line.strip()) for number, line in lines if line.strip())
            objects = json_rows.objects_of_lines(filled)
        rows = [(place, json_rows.flattened(row)) for place, row in _raise_on_rejection(objects)]
        columns = columns_for({name for _, row in rows for name in row})
    elif parsed_table := find_table(
        lines, lambda names: is_header(names, columns_for(names), True)
    ):
        columns = columns_for(parsed_table.names)
        rows = list(
            _raise_on_rejection(table.named_rows(parsed_table, path, columns, id_suffices=True))
        )
    else:
        return None

    to_row = RowReader(path, columns, duration_cuts=bool(is_json), id_suffices=True)
    text_name = columns["text"] if columns != (chosen or {}) else None
    entries, with_texts = [], []
    for place, row in rows:
        has_text = text_name is None or row.get(text_name) is not None
        entry = to_row(row if has_text else {**row, columns["text"]: ""}, place)
        if isinstance(entry, Rejection):
            raise StapesError(f"{place}: {entry.reason}")
        entries.append(entry)  # an id may depend on the other rows
        if has_text:
            with_texts.append((entry, row))
    give_ids(entries)
    return with_texts


def _raise_on_rejection(
    rows: Iterable[tuple[str, Fields] | Rejection],
) -> Iterator[tuple[str, Fields]]:
    for row in rows:
        if isinstance(row, Rejection):
            raise StapesError(f"{row.where}: {row.reason}")
        yield row
