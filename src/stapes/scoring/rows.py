"""Reading transcripts from tables and manifests, with the same readers as `prepare`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from stapes.corpus.entry import Entry, Item, Rejection
from stapes.corpus.formats.columns import Columns, plain, roles
from stapes.corpus.formats.fields import Fields
from stapes.corpus.transcripts import read_named_texts
from stapes.errors import StapesError
from stapes.io.tables import Line
from stapes.scoring.transcripts import Row

HYPOTHESIS_COLUMNS = ("pred_text", "hyp", "hypothesis", "prediction", "pred", "predicted")
PLAINEST_COLUMNS = {"id": "id", "text": "text"}


def read_rows(
    path: Path, lines: Sequence[Line], hypotheses: bool, columns: Columns
) -> list[Row] | None:
    """Return a table's rows under the ids that `prepare` gives, or None if it is no table.

    Args:
        path: The table or manifest.
        lines: The file's numbered lines.
        hypotheses: Whether to prefer a column such as `pred_text` to the text column.
        columns: The user's `prepare.columns`.
    """
    entries = _entries(path, lines, HYPOTHESIS_COLUMNS if hypotheses else (), columns)
    if entries is None:
        return None
    uses = Counter((entry.audio, entry.channel) for entry, _ in entries)
    return [
        Row(
            entry.where,
            entry.id,
            entry.text,
            entry.speaker,
            str(fields.get("subset") or ""),
            entry.translation,
            _aliases(entry, is_alone=uses[entry.audio, entry.channel] == 1),
        )
        for entry, fields in entries
    ]


def names_a_text(cells: Sequence[str]) -> bool:
    """Whether the cells are a header with a text column, even if it has no id column."""
    if any(map(str.isdigit, cells[0])):  # an id, before a transcript such as "text"
        return False
    preferred = set(map(plain, HYPOTHESIS_COLUMNS))
    return "text" in dict(roles(cells, {})) or not preferred.isdisjoint(map(plain, cells))


def _entries(
    path: Path, lines: Sequence[Line], preferred: Sequence[str], columns: Columns
) -> list[tuple[Entry, Fields]] | None:
    first = next((line for _, line in lines if line.strip()), "")
    if first.startswith("{") and '"supervisions"' in first:
        from stapes.corpus.formats import lhotse

        return _entries_or_error(lhotse.read_cuts(path))
    try:
        entries = read_named_texts(path, lines, preferred, columns)
    except StapesError:
        with suppress(StapesError):  # a table may have `words` beside `text`, or `key` beside `id`
            if entries := read_named_texts(path, lines, preferred, {**PLAINEST_COLUMNS, **columns}):
                return entries
        raise
    if entries is None and path.name == "metadata.csv":
        from stapes.corpus.config import PrepareSettings
        from stapes.corpus.formats import ljspeech

        for read in ljspeech.find_sets(path, PrepareSettings()).values():
            return _entries_or_error(read())
    return entries


def _entries_or_error(items: Iterable[Item]) -> list[tuple[Entry, Fields]]:
    entries: list[tuple[Entry, Fields]] = []
    for item in items:
        if isinstance(item, Rejection):
            raise StapesError(f"{item.where}: {item.reason}")
        if isinstance(item, Entry):
            entries.append((item, {}))
    return entries


def _aliases(entry: Entry, is_alone: bool) -> list[str]:
    """Other ids for an entry: its audio's path, as `stapes transcribe` prints it.

    A segment is `path@start`, and a channel is `path-ch0`.
    """
    if not (path := entry.written_path or entry.audio):
        return []
    segment = f"{path}@{entry.start:.3f}".rstrip("0").rstrip(".")
    if entry.start or not is_alone:
        return [segment]
    return [path, segment] if entry.channel is None else [f"{path}-ch{entry.channel}", path]
