"""The texts of a table or a manifest, under the ids that `prepare` gives. No audio is opened."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stapes.corpus.entry import Entry, Rejection
from stapes.corpus.formats import json_rows, table
from stapes.corpus.formats.columns import Columns, is_header, plain
from stapes.corpus.formats.fields import Fields, RowReader
from stapes.corpus.ids import give_ids
from stapes.errors import StapesError
from stapes.tables import Line, find_table
from stapes.text_files import uncompressed_name


def read_named_texts(
    path: Path, lines: Sequence[Line], preferred: Sequence[str] = (), chosen: Columns | None = None
) -> list[tuple[Entry, Fields]] | None:
    """Each row as an entry, with all its fields. None if the file is neither a table nor JSON.

    `lines` are the file's `raw_lines`. A row needs a text, and an id, a path or a translation; one
    that `prepare` would reject for its form raises StapesError. If the file has a column of one of
    the `preferred` names, such as `pred_text`, that is the text, and rows that lack it are left
    out. `chosen` is as `prepare.columns`.
    """

    def with_text(names: Iterable[str]) -> Columns:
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
        rows = [(place, json_rows.flattened(row)) for place, row in _refusing(objects)]
        columns = with_text({name for _, row in rows for name in row})
    elif found := find_table(lines, lambda names: is_header(names, with_text(names), True)):
        columns = with_text(found.names)
        rows = list(_refusing(table.named_rows(found, path, columns, id_suffices=True)))
    else:
        return None

    to_row = RowReader(path, columns, duration_cuts=bool(is_json), id_suffices=True)
    text_name = columns["text"] if columns != (chosen or {}) else None
    entries, wanted = [], []
    for place, row in rows:
        has_text = text_name is None or row.get(text_name) is not None
        entry = to_row(row if has_text else {**row, columns["text"]: ""}, place)
        if isinstance(entry, Rejection):
            raise StapesError(f"{place}: {entry.reason}")
        entries.append(entry)  # an id may depend on the other rows
        if has_text:
            wanted.append((entry, row))
    give_ids(entries)
    return wanted


def _refusing(rows: Iterable[tuple[str, Fields] | Rejection]) -> Iterator[tuple[str, Fields]]:
    for row in rows:
        if isinstance(row, Rejection):
            raise StapesError(f"{row.where}: {row.reason}")
        yield row
