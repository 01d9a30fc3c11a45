"""Reading our own files, and writing any file atomically."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from stapes.errors import StapesError
from stapes.text_files import numbered_lines, read_text


def read_json(path: Path, version: int | None = None) -> dict[str, Any]:
    """Read one of our JSON files, refusing a format newer than `version`."""
    return parse_json(read_text(path), str(path), version)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    return [parse_json(line, place) for place, line in numbered_lines(path)]


def parse_json(text: str, place: str, version: int | None = None) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise StapesError(f"{place}: not a JSON object. Mend it, or rerun the stage that wrote it.")
    found = content.get("version", 1)
    if version is not None and not (isinstance(found, int) and found <= version):
        raise StapesError(
            f"{place}: has format version {found}, and this Stapes reads up to {version}. "
            "Upgrade Stapes."
        )
    return content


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
