"""Reading the JSON files that Stapes writes, and writing any file or folder atomically."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from stapes.errors import StapesError, writing_to
from stapes.io.text_files import numbered_lines, read_text

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# The schema of a JSON object. Each key maps to a type, such as `dict[str, list[str]]` or a
# dataclass, or to the schema of a nested object. A key that ends with `?` is optional, and `*`
# stands for every key.
Needs = Mapping[str, object]
RERUN = "Mend it, or rerun the stage that wrote it."

SCRATCH_PATTERNS = (".*.partial", ".*.former")  # the temporary files of a write in progress
# What other programs leave in any folder. Nothing is lost with it.
LITTER = (".gitkeep", ".DS_Store", ".snakemake_timestamp", *SCRATCH_PATTERNS)
HOST = f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"
CLAIM = re.compile(r"(?P<stem>\.(?P<name>.+)\.[0-9a-f]{8})\.(?P<host>[0-9a-f]{8})", re.DOTALL)
ABANDONED_SECONDS = 3600


def read_json(
    path: Path, version: int | None = None, needs: Needs | None = None, remedy: str = RERUN
) -> dict[str, Any]:
    """Read and check the object in a JSON file that Stapes wrote.

    Args:
        path: The file.
        version: The newest format version that the caller understands.
        needs: The keys that the object must have, with their types.
        remedy: The sentence that ends the message about a damaged file.

    Raises:
        StapesError: The file is missing, truncated or empty, has a newer format version, or does
            not match `needs`.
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
    """Read a JSON Lines file, and check each line's object as `read_json` does."""
    return [parse_json(line, place, None, needs, remedy) for place, line in numbered_lines(path)]


def parse_json(
    text: str,
    place: str,
    version: int | None = None,
    needs: Needs | None = None,
    remedy: str = RERUN,
) -> dict[str, Any]:
    """Parse and check a text as `read_json` does a file. `place` names it in error messages."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise StapesError(f"{place}: not a JSON object. {remedy}")
    stated_version = content.get("version", 1)
    if version is not None and not (isinstance(stated_version, int) and stated_version <= version):
        raise StapesError(
            f"{place}: has format version {stated_version}, and this Stapes reads up to {version}. "
            "Upgrade Stapes."
        )
    if needs and (fault := next(_schema_faults(needs, content), None)):
        raise StapesError(f"{place}: is damaged: {fault}. {remedy}")
    return content


def _schema_faults(needs: Needs, content: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for pattern, kind in needs.items():
        for key in content if pattern == "*" else [pattern.removesuffix("?")]:
            if key not in content:
                if not pattern.endswith("?"):
                    yield f"it has no '{prefix}{key}'"
            elif isinstance(kind, Mapping) and isinstance(inner := content[key], dict):
                yield from _schema_faults(kind, inner, f"{prefix}{key}.")
            elif isinstance(kind, Mapping) or not _is_of_type(content[key], kind):
                yield f"its '{prefix}{key}' is not as Stapes writes it"


def _is_of_type(value: object, kind: object) -> bool:
    if isinstance(kind, type) and type(value) is kind:
        return True
    try:
        # As JSON, where a strict check takes a list for a tuple and an object for a dataclass.
        _type_adapter(kind).validate_json(json.dumps(value), strict=True)
    except ValueError:
        return False
    return True


@cache
def _type_adapter(kind: Any) -> TypeAdapter[object]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file or a folder atomically.

    Yields a temporary path. What the block makes there replaces `path` if the block raises nothing.
    Outputs are thus never edited in place, which also makes it safe to hard-link them. Errors name
    `path` and not the temporary path. Anything that killed writers left in the same folder is
    removed.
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
    """Swap two folders atomically. Returns False where that is not supported, as on NFS."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    from_cwd, exchange = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE
    arguments = from_cwd, os.fsencode(first), from_cwd, os.fsencode(second)
    return renameat2 is not None and renameat2(*arguments, exchange) == 0


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and hold a claim on it meanwhile.

    A claim is an empty file that its writer keeps locked. The claims have a folder to themselves,
    which exists only while there are any. So finding those of dead writers takes one short listing,
    however many files lie beside `path`.
    """
    claims = path.with_name(f".stapes-{os.getuid()}.partial")
    stem = f".{path.name}.{uuid.uuid4().hex[:8]}"
    scratch, claim = path.with_name(f"{stem}.partial"), claims / f"{stem}.{HOST}"
    try:
        with _claimed(claim):
            try:
                for other in set(claims.iterdir()) - {claim}:
                    with suppress(OSError):  # another writer cleared it first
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
        with suppress(OSError):  # other writers still have claims in it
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
            if claim.exists():  # else it was cleared as abandoned before we locked it
                yield
                return


def _clear_if_abandoned(claim: Path) -> None:
    """Remove a claim and its temporary files if their writer is dead.

    For a writer on this host, a free lock proves that. Some cluster file systems do not share locks
    between nodes, so a writer on another host must also have been idle for a long time.
    """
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
            if time.time() - max(file.lstat().st_ctime for file in written) < ABANDONED_SECONDS:
                return
        _tidy(scratch, folder / parts["name"])
        claim.unlink()


def _tidy(scratch: Path, path: Path) -> None:
    """Clean up after a write, however far it got, and restore `path` if it was moved aside."""
    former = scratch.with_suffix(".former")
    if former.exists() and scratch.exists() and not path.exists():  # between the two renames
        former.rename(path)
    remove(former)
    remove(scratch)


@contextmanager
def replacing_folder(path: Path, owns: Iterable[str]) -> Iterator[Path]:
    """Write a folder that the user named atomically, unless that would lose the user's files.

    Args:
        path: The folder. An empty temporary one is yielded, as by `replacing`.
        owns: Glob patterns of the files that Stapes writes there, which may be replaced.
    """
    check_replaceable(path, owns)
    with replacing(Path(os.path.realpath(path))) as scratch:
        scratch.mkdir()
        yield scratch


def check_replaceable(path: Path, owns: Iterable[str]) -> None:
    """Raise StapesError if `path` is a file, or holds anything that no glob in `owns` matches."""
    if path.is_file():
        raise StapesError(f"{path}: is a file. Name a folder to write.")
    if others := unowned(path, owns):
        raise StapesError(
            f"{path}: holds other files, such as {others[0].relative_to(path)}, which would be "
            "lost. Name a new or empty folder."
        )


def unowned(folder: Path, owns: Iterable[str]) -> list[Path]:
    """What a folder holds, if it exists, that no glob in `owns` matches. Links may dangle.

    `onnx` matches that folder with all that is in it, and `onnx/*.onnx` only those files.
    """
    patterns = [pattern.partition("/") for pattern in (*owns, *LITTER)]
    others = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        within = [rest for name, _, rest in patterns if fnmatchcase(path.name, name)]
        if "" in within or (within and not path.exists()):
            continue
        others += unowned(path, within) if within and path.is_dir() else [path]
    return others


def is_locked(file: Path) -> bool:
    """Whether some process holds this lock file. It writes nothing, so any reader can ask."""
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # no such file, or a file system without locks
        pass
    return False


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_if_changed(path: Path, text: str) -> None:
    """Write a file only if its text differs, so that engines do not see a newer time and rerun."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)


def write_named_by_content(folder: Path, content: bytes | bytearray, suffix: str) -> Path:
    """Return the file in `folder` that is named after these bytes, written unless it has them."""
    file = folder / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    if not file.is_file() or file.read_bytes() != content:
        with replacing(file) as scratch:
            scratch.write_bytes(content)
    return file


def write_json(path: Path, content: Mapping[str, object]) -> None:
    """Write an indented JSON file atomically."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write a JSON Lines file atomically."""
    write_lines(path, (orjson.dumps(row).decode() for row in rows))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write a UTF-8 file atomically, with a line feed after each line."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def append_line(path: Path, line: str) -> None:
    """Append a line to a log, which is the only kind of file that is changed in place."""
    with writing_to(path), path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write(f"{line}\n")


def link_all(source: Path, target: Path) -> None:
    """Hard-link a file, or every file in a folder, to `target`. Copy where that fails.

    A symbolic link is followed, so the result outlives whatever it pointed into.
    """
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            link_all(child, target / child.name)
        return
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)
