"""Digests of source code, which a change to a comment, a docstring or the layout leaves alone."""

import ast
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.digests import digest, file_digest
from stapes.io.files import write_text
from stapes.io.machine import cache_folder
from stapes.io.stamps import SETTLED_SECONDS

CACHE_FILE = "code-1.json"  # raise its number whenever `_syntax` changes
MOST_REMEMBERED = 5000  # files in the cache, which is enough for a dozen versions of Stapes

_by_stamp: dict[tuple[int, ...], str] = {}  # the digests of the files that this process has read


def code_digest(files: Iterable[Path]) -> str:
    """Hash Python files by their syntax trees, and any others by their bytes, in the order given.

    Parsing takes some fifty times as long as hashing. So each file's result is kept in the user's
    cache folder, under the digest of its bytes.

    Raises:
        StapesError: If a Python file has a syntax error.
    """
    known, digests = _syntax_digests(cache := cache_folder() / CACHE_FILE), []
    count = len(known)
    for file in files:
        content = _content_digest(file)
        if content not in known and file.suffix == ".py":
            known[content] = digest(_syntax(_parse(file)))
        digests.append(known.get(content, content))
    if len(known) > count:
        with suppress(OSError, StapesError):  # the cache may be read-only, and only saves time
            write_text(cache, json.dumps(dict([*known.items()][-MOST_REMEMBERED:])))
    return digest(digests)


def _content_digest(file: Path) -> str:
    """Hash a file's bytes. Many stages list the same file, so it is read again only if edited."""
    status = os.stat(file)
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    content = _by_stamp.get(stamp) or file_digest(file)
    if time.time() - status.st_ctime > SETTLED_SECONDS:
        _by_stamp[stamp] = content
    return content


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        place = f"{file}:{error.lineno}" if error.lineno else file
        raise StapesError(f"{place}: has a syntax error: {error.msg}. Mend it.") from None
    except ValueError as error:  # null bytes, before Python 3.12
        raise StapesError(f"{file}: is not Python: {error}. Restore it.") from None


@cache
def _syntax_digests(file: Path) -> dict[str, str]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _syntax(node: object) -> object:
    """A syntax tree as nested lists, without its docstrings.

    Empty fields are left out, since each version of Python adds some. `ast.dump` would show those,
    and two users would then disagree about the same code.
    """
    if isinstance(node, list):
        return [_syntax(child) for child in node if not _does_nothing(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _syntax(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


def _does_nothing(node: object) -> bool:
    """Whether it is `pass`, or a statement that is only a literal, as a docstring is."""
    is_literal = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_literal or isinstance(node, ast.Pass)
