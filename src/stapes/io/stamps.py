"""Remembering files' digests by their stamps, so that unchanged files are not read again.

A stamp is what `stat` says of a file. It only saves reading: a file with a new stamp is hashed
again, and counts as changed only if its bytes are.
"""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from stapes.errors import StapesError
from stapes.io.digests import digest, file_digest
from stapes.io.files import replacing
from stapes.io.machine import cache_folder

# A file this young could be edited again with no change to its stamp, where times are coarse.
SETTLED_SECONDS = 2
FILES_AT_ONCE = 2000  # how many files are handed to the hashing threads at once
LARGE_BYTES = 2**26  # a smaller file is hashed too quickly to be worth a memo of its own


@dataclass
class Memo:
    """Digests by stamp. Only those that are asked for are saved again, so it does not grow."""

    loaded: dict[str, str]
    used: dict[str, str] = field(default_factory=dict)

    def first_seen(self, key: str, value: str) -> str:
        """The value that this key had when it was first asked for."""
        return self.used.setdefault(key, self.loaded.get(key, value))

    def keep_all(self) -> None:
        """Save again those that were not asked for, after a check that stopped early."""
        self.used = self.loaded | self.used


_memos: list[Memo] = []  # the innermost `remembering` block's is last
_of_this_process = Memo({})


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
    return _digest_by(_memos[-1:], path) if _memos else file_digest(path)


def lasting_digest(path: Path) -> str:
    """`remembered_digest` of a file that many commands read, such as a published model's weights.

    A large file is also remembered in the user's cache, so that only the first command reads it.
    Where the cache cannot be written, each process reads it at most once.
    """
    if os.stat(path).st_size < LARGE_BYTES:
        return remembered_digest(path)
    with remembering(cache_folder() / "digests" / f"{digest(os.path.realpath(path))}.stamps"):
        return _digest_by([_of_this_process, *_memos[-2:]], path)


def _digest_by(memos: Sequence[Memo], path: Path) -> str:
    """A file's digest, from any of these memos that knows its stamp. They then all know it."""
    stamp, is_settled = _stamp(path.name, os.stat(path))
    known = (memo.used.get(stamp) or memo.loaded.get(stamp) for memo in memos)
    content = next(filter(None, known), None) or file_digest(path)
    if is_settled:
        for memo in memos:
            memo.used[stamp] = content
    return content


def remembered_digests(files: Sequence[str], jobs: int) -> list[str]:
    """`remembered_digest` of many files. `jobs` threads read those that are not remembered.

    The digest is empty for a path that is not a regular file, or that cannot be read.
    """
    memo = _memos[-1] if _memos else Memo({})
    digests, unknown = [""] * len(files), []
    for number, file in enumerate(files):  # in one thread, as several would only wait for the GIL
        try:
            status = os.stat(file)
        except (OSError, ValueError):
            continue
        stamp, _ = _stamp(file, status)
        if content := memo.loaded.get(stamp) or memo.used.get(stamp):
            digests[number] = memo.used[stamp] = content
        elif stat.S_ISREG(status.st_mode):
            unknown.append(number)

    def read(number: int) -> None:
        with suppress(OSError):
            digests[number] = remembered_digest(Path(files[number]))

    with ThreadPoolExecutor(jobs) as threads:
        for start in range(0, len(unknown), FILES_AT_ONCE):
            list(threads.map(read, unknown[start : start + FILES_AT_ONCE]))
    return digests


def _stamp(name: str, status: os.stat_result) -> tuple[str, bool]:
    """A file's stamp, and whether the file is old enough for any edit to change that."""
    # The change time shows an edit whose tool restored the modification time. But a new hard link
    # moves it too, so it is left out for shared feature archives: every run links to them.
    is_shared_archive = status.st_nlink > 1 and name.endswith(".ark")
    changed = status.st_mtime_ns if is_shared_archive else status.st_ctime_ns
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}"
    return stamp, time.time() - changed / 1e9 > SETTLED_SECONDS
