"""JSON lines or one JSON array: the manifests of NeMo, WeNet, Jasper, Lhotse and Stapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Row
from stapes.corpus.formats.fields import RowReader
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import first_characters, numbered_lines, read_text


def objects(path: Path) -> Iterator[tuple[str, dict[str, Any]] | Rejection]:
    """Each object after its place. orjson refuses nesting beyond 1,024 levels."""
    if first_characters(path, 4096).lstrip().startswith("["):
        try:
            items = orjson.loads(read_text(path))
        except orjson.JSONDecodeError as error:
            raise StapesError(
                f"{path}:{error.lineno}: not valid JSON: {error.msg}. Mend it."
            ) from None
        for number, item in enumerate(items, 1):
            yield _as_object(item, f"{path}, item {number}")
        return
    for place, line in numbered_lines(path):
        try:
            yield _as_object(orjson.loads(line), place)
        except orjson.JSONDecodeError as error:
            yield Rejection(
                "", f"not valid JSON: {error.msg}. Write one object on each line.", place
            )


def _as_object(item: Any, place: str) -> tuple[str, dict[str, Any]] | Rejection:
    if isinstance(item, dict):
        return place, item
    return Rejection("", 'not a JSON object. Write it as {"audio": ..., "text": ...}.', place)


def read(path: Path, settings: PrepareSettings) -> Iterator[Row]:
    to_row = RowReader(path, settings, duration_cuts=True)
    for item in objects(path):
        if isinstance(item, Rejection):
            yield item
        else:
            place, row = item
            yield to_row(from_jasper(row) if "files" in row else row, place)


def from_jasper(row: dict[str, Any]) -> dict[str, Any]:
    """Jasper lists a file for each speed. The original is enough."""
    files = row["files"] if isinstance(row["files"], list) else []
    original = next((f for f in files if isinstance(f, dict) and f.get("speed", 1) == 1), {})
    duration = original.get("duration")
    return {"audio": original.get("fname"), "text": row.get("transcript"), "duration": duration}
