"""The guard on output files: Stapes replaces its own results, but no input and no user's file.

A result carries the digest of its bytes in an extended attribute. So a command can write to the
same place again, but a result that the user has edited since then counts as the user's file.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.digests import file_digest

ATTRIBUTE = "user.stapes.digest"


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise StapesError if writing these files would lose anything. Call it before any work.

    Args:
        outputs: The files that are about to be written.
        inputs: The files that are read. None is ever replaced, under whatever name or link.
        overwrite: Whether to allow replacing other files that are not unedited results of Stapes.
    """
    input_by_inode = {_inode(file): file for file in inputs if os.path.isfile(file)}
    users_files = []
    for output in outputs:
        target = Path(os.path.abspath(output))  # the path that `files.replacing` will write
        if target.is_dir():
            raise StapesError(f"{output}: is a folder. Name a file to write.")
        if not target.is_file():
            continue
        if (source := input_by_inode.get(_inode(target))) is not None:
            raise StapesError(
                f"{source}: is an input, and would be overwritten. Name another --out."
            )
        if not overwrite and target.stat().st_size and not _is_result(target):
            users_files.append(output)
    if users_files:
        others = f" So would {len(users_files) - 1} more." if len(users_files) > 1 else ""
        raise StapesError(
            f"{users_files[0]}: may be your own work, and would be overwritten.{others} "
            "Name another --out, or give --overwrite."
        )


def mark_as_result(file: Path) -> None:
    """Let a later command replace this file, for as long as its bytes stay the same."""
    if sys.platform == "linux":
        with suppress(OSError):  # without extended attributes, a rerun needs --overwrite
            os.setxattr(os.path.abspath(file), ATTRIBUTE, file_digest(file).encode())


def _is_result(file: Path) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(file, ATTRIBUTE).decode(errors="replace") == file_digest(file)
    return False


def _inode(file: str | Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
