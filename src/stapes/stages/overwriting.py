"""What a command may replace: its own earlier results, but no input and nothing of the user's.

A result carries the digest of its bytes in an extended attribute. So a command can be run again
into the same place, and a result that the user has edited since counts as the user's.
"""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stapes.digests import file_digest
from stapes.errors import StapesError

ATTRIBUTE = "user.stapes.digest"


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that Stapes did not write, or that were edited since",
    )


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise StapesError if writing these files would lose anything. Call it before any work.

    An input is never replaced, under whatever name or link, even with `overwrite`.
    """
    read = {_identity(file): file for file in inputs if os.path.isfile(file)}
    foreign = []
    for output in outputs:
        target = Path(os.path.abspath(output))  # as `files.replacing` takes it
        if target.is_dir():
            raise StapesError(f"{output}: is a folder. Name a file to write.")
        if not target.is_file():
            continue
        if (source := read.get(_identity(target))) is not None:
            raise StapesError(
                f"{source}: is an input, and would be overwritten. Name another --out."
            )
        if not overwrite and target.stat().st_size and not _is_result(target):
            foreign.append(output)
    if foreign:
        others = f" So would {len(foreign) - 1} more." if len(foreign) > 1 else ""
        raise StapesError(
            f"{foreign[0]}: may be your own work, and would be overwritten.{others} "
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


def _identity(file: str | Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
