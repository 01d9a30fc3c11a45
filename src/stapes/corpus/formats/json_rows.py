"""JSON lines or one JSON array: the manifests of NeMo, WeNet, Jasper, Lhotse and Stapes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from stapes.corpus.entry import Item, Rejection
from stapes.corpus.formats.columns import Columns
from stapes.corpus.formats.fields import Fields, RowReader
from stapes.errors import StapesError
from stapes.io.text_files import first_characters, numbered_lines, read_text

JSON_START = re.compile(r'\{\s*"|\[\s*(\{|$)')  # does not match "[noise] yes"

Objects = Iterator[tuple[str, Fields] | Rejection]  # (place, object), or why there is none


def objects(path: Path) -> Objects:
    """Parse a file of JSON lines, or one JSON array. orjson refuses nesting beyond 1,024 levels."""
    if first_characters(path, 4096).lstrip().startswith("["):
        return objects_of_array(read_text(path), path)
    return objects_of_lines(numbered_lines(path))


def objects_of_array(text: str, path: Path) -> Objects:
    """Parse `text`, the content of `path`, as one JSON array of objects."""
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise StapesError(f"{path}:{error.lineno}: not valid JSON: {error.msg}. Mend it.") from None
    return (_as_object(item, f"{path}, item {number}") for number, item in enumerate(items, 1))


def objects_of_lines(lines: Iterable[tuple[str, str]]) -> Objects:
    """Parse each (place, line) as a JSON object. A line that is none becomes a rejection."""
    for place, line in lines:
        try:
            yield _as_object(orjson.loads(line), place)
        except orjson.JSONDecodeError as error:
            fault = "the object has several lines" if line == "{" else error.msg
            yield Rejection("", f"not valid JSON: {fault}. Write one object on each line.", place)


def _as_object(item: object, place: str) -> tuple[str, Fields] | Rejection:
    if isinstance(item, dict):
        return place, item
    return Rejection("", 'not a JSON object. Write it as {"audio": ..., "text": ...}.', place)


def read(path: Path, chosen: Columns) -> Iterator[Item]:
    """Yield a row for each object of a manifest. `chosen` holds the user's `prepare.columns`."""
    to_row = RowReader(path, chosen, duration_cuts=True)
    for item in objects(path):
        yield item if isinstance(item, Rejection) else to_row(flattened(item[1]), item[0])
    yield from to_row.remarks()


def flattened(row: Fields) -> Fields:
    """Reduce a row of Jasper's, which lists a file for each perturbed speed, to the original file.

    Any other row is returned as it is.
    """
    if not isinstance(files := row.get("files"), list) or "transcript" not in row:
        return row
    original = next((f for f in files if isinstance(f, dict) and f.get("speed", 1) == 1), {})
    duration = original.get("duration")
    return {"audio": original.get("fname"), "text": row["transcript"], "duration": duration}
