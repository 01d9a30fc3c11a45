"""Digests of source code, which a change to a comment, a docstring or the layout leaves alone."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.digests import digest, file_digest
from stapes.io.files import write_text
from stapes.io.machine import cache_folder

MOST_REMEMBERED = 5000  # files in the cache, which is enough for a dozen versions of Stapes


def code_digest(files: Iterable[Path]) -> str:
    """Hash Python files by their syntax trees, and any others by their bytes, in the order given.

    Parsing takes some fifty times as long as hashing. So each file's result is kept in the user's
    cache folder, under the digest of its bytes.
    """
    known, digests = _syntax_digests(cache := cache_folder() / "code.json"), []
    count = len(known)
    for file in files:
        content = file_digest(file)
        if file.suffix == ".py" and content not in known:
            known[content] = digest(_syntax(ast.parse(file.read_bytes(), file)))
        digests.append(known.get(content, content))
    if len(known) > count:
        with suppress(OSError, StapesError):  # the cache may be read-only, and only saves time
            write_text(cache, json.dumps(dict([*known.items()][-MOST_REMEMBERED:])))
    return digest(digests)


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
