"""Reading users' text files."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from stapes.errors import StapesError

LONGEST_LINE = 1 << 22  # characters
UNDECODED = re.compile("[\0\udc80-\udcff]")


@contextmanager
def _opened_as_text(path: Path) -> Iterator[IO[str]]:
    """UTF-8, or UTF-16 with a byte-order mark, perhaps gzipped, with any line ends."""
    try:
        with path.open("rb") as file:
            raw: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            yield io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "surrogateescape")
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        raise StapesError(f"{path}: is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise StapesError(f"{path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, longest: int = 1 << 30) -> str:
    with _opened_as_text(path) as stream:
        text = stream.read(longest + 1)
    if len(text) > longest:
        raise StapesError(
            f"{path}: has over {longest:,} characters. Check that it is the right file."
        )
    if found := UNDECODED.search(text):
        raise _not_utf8(path, text.count("\n", 0, found.start()) + 1)
    return text


def first_characters(path: Path, count: int) -> str:
    with _opened_as_text(path) as stream:
        return stream.read(count)


def raw_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line's number, and the line without its end. The file is never in memory whole."""
    with _opened_as_text(path) as stream:
        for number, line in enumerate(iter(partial(stream.readline, LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise StapesError(
                    f"{path}:{number}: the line has over {LONGEST_LINE - 1:,} characters. Give "
                    "each utterance a line of its own."
                )
            if ("\0" in line or not line.isascii()) and UNDECODED.search(line):
                raise _not_utf8(path, number)
            yield number, line.rstrip("\n").lstrip("\ufeff")  # joined files have marks inside


def _not_utf8(path: Path, line: int) -> StapesError:
    return StapesError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place as `path:number`."""
    name = str(path)
    for number, line in raw_lines(path):
        if line := line.strip():
            yield f"{name}:{number}", line
