"""Reading our own files, and writing any file atomically."""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from stapes.errors import StapesError, writing_to
from stapes.text_files import numbered_lines, read_text

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# What a JSON object must hold: for each key a type, such as `dict[str, list[str]]` or a dataclass,
# or the needs of the object under it. A key that ends with `?` may be absent, and `*` is every key.
Needs = Mapping[str, object]
RERUN = "Mend it, or rerun the stage that wrote it."

LITTER = (".*.partial", ".*.former")  # what a write has in its folder while it is under way
HOST = f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"
CLAIM = re.compile(r"(?P<stem>\.(?P<name>.+)\.[0-9a-f]{8})\.(?P<host>[0-9a-f]{8})", re.DOTALL)
ABANDONED_SECONDS = 3600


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

    Outputs are never edited in place, which also makes it safe to hard-link them. Errors name
    `path`, and what killed writers left in its folder is cleared away.
    """
    path = Path(os.path.abspath(path))
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise StapesError(f"{path}: is a device or a pipe. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(path), _scratch_for(path) as scratch:
        yield scratch
        if not scratch.is_dir():
            if path.is_dir():
                raise StapesError(f"{path}: is a folder. Name a file to write.")
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
        elif path.is_dir():
            if _exchange(scratch, path):
                return
            path.rename(scratch.with_suffix(".former"))
        scratch.replace(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one move. False where that cannot be done, as on NFS."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    from_cwd, exchange = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE
    names = from_cwd, os.fsencode(first), from_cwd, os.fsencode(second)
    return renameat2 is not None and renameat2(*names, exchange) == 0


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    """A name beside `path`, under a claim: an empty file that its writer keeps locked.

    The claims are in a folder that exists only while there are any. So finding those of the dead
    takes a short listing, however many files lie beside `path`.
    """
    claims = path.with_name(f".stapes-{os.getuid()}.partial")
    stem = f".{path.name}.{uuid.uuid4().hex[:8]}"
    scratch, claim = path.with_name(f"{stem}.partial"), claims / f"{stem}.{HOST}"
    try:
        with _claimed(claim):
            try:
                for other in set(claims.iterdir()) - {claim}:
                    with suppress(OSError):  # it is alive, or another writer was quicker
                        _clear_if_abandoned(other)
                yield scratch
            finally:
                _tidy(scratch, path)
                claim.unlink(missing_ok=True)
    except OSError as error:
        for attribute in ("filename", "filename2"):
            if name := getattr(error, attribute):
                name = str(path) if str(name).startswith(str(claims)) else str(name)
                setattr(error, attribute, name.replace(str(scratch), str(path)))
        raise
    except StapesError as error:
        error.args = (str(error).replace(str(scratch), str(path)),)
        raise
    finally:
        with suppress(OSError):  # others are still writing
            claims.rmdir()


@contextmanager
def _claimed(claim: Path) -> Iterator[None]:
    while True:
        with suppress(FileExistsError):
            claim.parent.mkdir()
        try:
            stream = claim.open("wb")
        except FileNotFoundError:  # the last other writer has just removed the folder
            if claim.parent.is_symlink():
                raise
            continue
        with stream:
            with suppress(OSError):  # a file system without locks
                fcntl.flock(stream, fcntl.LOCK_EX)
            if claim.exists():  # or it was taken for abandoned before it was locked
                yield
                return


def _clear_if_abandoned(claim: Path) -> None:
    """A free lock shows that a writer on this host is dead. Some cluster file systems keep each
    node's locks to itself, so another host's writer must also have been idle for long."""
    if not (parts := CLAIM.fullmatch(claim.name)):
        return
    folder = claim.parent.parent
    scratch, proven_dead = folder / f"{parts['stem']}.partial", parts["host"] == HOST
    with claim.open("r+b") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:  # a file system without locks
            proven_dead = False
        if not proven_dead:
            written = [claim, scratch, *scratch.rglob("*")] if scratch.exists() else [claim]
            if time.time() - max(one.lstat().st_ctime for one in written) < ABANDONED_SECONDS:
                return
        _tidy(scratch, folder / parts["name"])
        claim.unlink()


def _tidy(scratch: Path, path: Path) -> None:
    """After a write, however far it got."""
    former = scratch.with_suffix(".former")
    if former.exists() and scratch.exists() and not path.exists():  # between the two renames
        former.rename(path)
    remove(former)
    remove(scratch)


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
    ours = {found for pattern in (*owns, ".DS_Store", *LITTER) for found in path.glob(pattern)}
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


def append_line(path: Path, line: str) -> None:
    """To a log, the one kind of file that grows in place."""
    with writing_to(path), path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write(f"{line}\n")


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
