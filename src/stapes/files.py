"""Reading users' text, writing atomically, and naming content by its digest."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stapes.errors import StapesError


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, with any line ends turned into newlines."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise StapesError(f"{path}: {error.strerror}. Check the path.") from None
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise StapesError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise StapesError(f"{path}: holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place as `path:number`."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield f"{path}:{number}", line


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
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        stream.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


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


def digest(*parts: Any) -> str:
    """A 64-bit name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
