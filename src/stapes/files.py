"""Reading our own files, and writing any file atomically."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from stapes.errors import StapesError
from stapes.text_files import numbered_lines, read_text

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# What a JSON object must hold: for each key a type, such as `dict[str, list[str]]` or a dataclass,
# or the needs of the object under it. A key that ends with `?` may be absent, and `*` is every key.
Needs = Mapping[str, object]
RERUN = "Mend it, or rerun the stage that wrote it."


def read_json(
    path: Path, version: int | None = None, needs: Needs | None = None, remedy: str = RERUN
) -> dict[str, Any]:
    """The object in one of our JSON files.

    A format newer than `version` is refused. So is a file that is not whole, is empty, or lacks
    what the caller `needs`; that message ends with `remedy`.
    """
    try:
        text = read_text(path)
    except StapesError:  # its remedies are for files that users write
        if not os.access(path, os.R_OK) or path.is_dir():
            raise
        text = ""
    if not (content := parse_json(text, str(path), version, needs, remedy)):
        raise StapesError(f"{path}: is an empty JSON object. {remedy}")
    return content


def read_json_lines(
    path: Path, needs: Needs | None = None, remedy: str = RERUN
) -> list[dict[str, Any]]:
    """The object on each line, checked as by `read_json`."""
    return [parse_json(line, place, None, needs, remedy) for place, line in numbered_lines(path)]


def parse_json(
    text: str,
    place: str,
    version: int | None = None,
    needs: Needs | None = None,
    remedy: str = RERUN,
) -> dict[str, Any]:
    """As `read_json`, for a text that messages call `place`."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise StapesError(f"{place}: not a JSON object. {remedy}")
    found = content.get("version", 1)
    if version is not None and not (isinstance(found, int) and found <= version):
        raise StapesError(
            f"{place}: has format version {found}, and this Stapes reads up to {version}. "
            "Upgrade Stapes."
        )
    if needs and (fault := next(_unmet(needs, content), None)):
        raise StapesError(f"{place}: is damaged: {fault}. {remedy}")
    return content


def _unmet(needs: Needs, content: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for pattern, kind in needs.items():
        for key in content if pattern == "*" else [pattern.removesuffix("?")]:
            if key not in content:
                if not pattern.endswith("?"):
                    yield f"it has no '{prefix}{key}'"
            elif isinstance(kind, Mapping) and isinstance(inner := content[key], dict):
                yield from _unmet(kind, inner, f"{prefix}{key}.")
            elif isinstance(kind, Mapping) or not _is_of_type(content[key], kind):
                yield f"its '{prefix}{key}' is not as Stapes writes it"


def _is_of_type(value: object, kind: object) -> bool:
    if isinstance(kind, type) and type(value) is kind:
        return True
    try:
        # As JSON, where a strict check takes a list for a tuple and an object for a dataclass.
        _adapter(kind).validate_json(json.dumps(value), strict=True)
    except ValueError:
        return False
    return True


@cache
def _adapter(kind: Any) -> TypeAdapter[object]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path; the file or folder made there replaces `path` if the block ends well.

    Outputs are never edited in place, which also makes it safe to hard-link them.
    """
    path = Path(os.path.abspath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    former = scratch.with_suffix(".former")
    try:
        yield scratch
        if scratch.is_dir():
            if path.is_dir():
                path.rename(former)
        elif path.is_dir():
            raise StapesError(f"{path}: is a folder. Name a file to write.")
        else:
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        remove(scratch)
        if path.exists():
            remove(former)


@contextmanager
def replacing_folder(path: Path, owns: Iterable[str]) -> Iterator[Path]:
    """`replacing` for a folder that the user named, which must hold only files matching `owns`."""
    check_replaceable(path, owns)
    with replacing(Path(os.path.realpath(path))) as scratch:
        scratch.mkdir()
        yield scratch


def check_replaceable(path: Path, owns: Iterable[str]) -> None:
    if path.is_file():
        raise StapesError(f"{path}: is a file. Name a folder to write.")
    ours = {found for pattern in (*owns, ".DS_Store") for found in path.glob(pattern)}
    if others := sorted(set(path.glob("*")) - ours):
        raise StapesError(
            f"{path}: holds other files, such as {others[0].name}, which would be lost. "
            "Name a new or empty folder."
        )


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_if_changed(path: Path, text: str) -> None:
    """Leave an equal file alone, so that its time still tells engines that nothing changed."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_lines(path, (orjson.dumps(row).decode() for row in rows))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def link_all(source: Path, target: Path) -> None:
    """Give a file, or each file in a folder, a second name; copy it where that cannot be done."""
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            link_all(child, target / child.name)
        return
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)
