"""Remembering files' digests by their stamps, so that unchanged files are not read again.

A stamp is what `stat` says of a file. It only saves reading: a file with a new stamp is hashed
again, and counts as changed only if its bytes are.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import replacing

# A file this young could be edited again with no change to its stamp, where times are coarse.
SETTLED_SECONDS = 2


@dataclass
class Memo:
    """Digests by stamp. Only those that are asked for are saved again, so it does not grow."""

    loaded: dict[str, str]
    used: dict[str, str] = field(default_factory=dict)

    def first_seen(self, key: str, value: str) -> str:
        """The value that this key had when it was first asked for."""
        return self.used.setdefault(key, self.loaded.get(key, value))


_memos: list[Memo] = []  # the innermost `remembering` block's is last


@contextmanager
def remembering(file: Path, save: bool = True) -> Iterator[Memo]:
    """Within this block, `remembered_digest` uses the memo in `file`, which may be lost at will."""
    try:
        memo = Memo(dict(orjson.loads(file.read_bytes())))
    except (OSError, ValueError, TypeError):
        memo = Memo({})
    _memos.append(memo)
    try:
        yield memo
    finally:
        _memos.pop()
    if save and not memo.used.items() <= memo.loaded.items():
        with suppress(OSError, StapesError), replacing(file) as scratch:
            scratch.write_bytes(orjson.dumps(memo.used))


def remembered_digest(path: Path) -> str:
    """`file_digest`, which inside a `remembering` block reads only files with a new stamp."""
    if not _memos:
        return file_digest(path)
    memo, status = _memos[-1], os.stat(path)
    # The change time shows an edit whose tool restored the modification time. But a new hard link
    # moves it too, so it is left out for a file that has several, such as a feature archive.
    changed = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}"
    content = memo.used.get(stamp) or memo.loaded.get(stamp) or file_digest(path)
    if time.time() - changed / 1e9 > SETTLED_SECONDS:
        memo.used[stamp] = content
    return content
