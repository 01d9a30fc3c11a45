"""The error that users see, and helpers for writing its messages."""

import difflib
import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StapesError(Exception):
    """A mistake that the user can fix. The message names the place and the remedy."""

    exit_status = 1
    heading = "error"

    @staticmethod
    def of(error: Exception) -> "StapesError":
        """Turn an error of the operating system into one that names the file and a remedy."""
        if isinstance(error, StapesError):
            return error
        name = getattr(error, "filename", None)
        remedy = "Check the path, its permissions and the free space."
        if getattr(error, "errno", None) in NO_ROOM:
            name = getattr(error, "filename2", None) or name  # a copy names its target second
            remedy = "Make free space there, and run the same command again."
        place = f"{name}: " if name else ""
        return StapesError(f"{place}{getattr(error, 'strerror', None) or error}. {remedy}")


@contextmanager
def writing_to(path: Path | str) -> Iterator[None]:
    """Add `path` to an out-of-space error of the block, since a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import in the block into the advice to install an extra, which `what` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise StapesError(
            f"{what} needs the package {error.name}. Run: pip install 'stapes[{extra}]'"
        ) from None


def some_of(names: Sequence[str], shown: int = 4) -> str:
    """List the first `shown` names for a message, and count the rest: `a, b and 3 more`."""
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word nearest to a mistyped one, or else lists them all."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."
