"""Reading users' text files: UTF-8, or UTF-16 with a byte-order mark, and perhaps compressed."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import webencodings
from xopen import xopen

from stapes.errors import StapesError

LONGEST_LINE = 1 << 22  # characters
BLOCK = 1 << 16  # bytes that are decoded at once
UNDECODED = re.compile("[\0\udc80-\udcff]")
COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)


def uncompressed_name(path: Path) -> str:
    """The file's name without a compression suffix: `train.jsonl` for `train.jsonl.gz`."""
    return COMPRESSED.sub("", path.name)


def _decoded(path: Path) -> Iterator[str]:
    """The file's text, a block at a time. It is opened once, so it may be a pipe."""
    try:
        # xopen would trust the name's suffix over the content, so it gets the file without a name.
        with (
            path.open("rb") as file,
            open(file.fileno(), "rb", closefd=False) as nameless,
            xopen(nameless, "rb", threads=0) as stream,
        ):
            blocks = iter(partial(stream.read1, BLOCK), b"")  # type: ignore[attr-defined]
            yield from webencodings.iter_decode(blocks, "utf-8", "surrogateescape")[0]
    except Exception as error:  # each decompressor has errors of its own
        if isinstance(error, OSError) and error.strerror:
            raise StapesError(f"{path}: {error.strerror}. Check the path.") from None
        raise StapesError(f"{path}: is damaged or cut short. Copy it again.") from None


def _with_line_feeds(blocks: Iterable[str]) -> Iterator[str]:
    """Turn every line ending into LF.

    A lone CR ends a line only in a file whose first lines mostly end that way. Elsewhere it becomes
    a space: `wc -l` and editors count no line for it, and parallel files would lose their
    alignment.
    """
    lone_return, waiting = "", ""
    for block in blocks:
        text, waiting = waiting + block, ""
        if text.endswith("\r"):  # the next block may start with its LF
            waiting = "\r\r" if text.endswith("\r\r") else "\r"
            text = text.removesuffix(waiting)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r\n", "\n")  # Windows can write CR CR LF
        if not lone_return and ("\r" in text or "\n" in text):
            lone_return = "\n" if text.count("\r") > text.count("\n") else " "
        yield text.replace("\r", lone_return)
    if waiting:
        yield "\n"


def read_text(path: Path, longest: int = 1 << 30) -> str:
    """Read a whole file, with LF for line endings. Refuses one of over `longest` characters."""
    text = first_characters(path, longest + 1)
    if len(text) > longest:
        raise StapesError(
            f"{path}: has over {longest:,} characters. Check that it is the right file."
        )
    _require_decoded(text, path, first_line=1)
    return text


def first_characters(path: Path, count: int) -> str:
    """Read a file's start, to detect its format. Bytes that are not UTF-8 become surrogates."""
    blocks, size = [], 0
    for block in _with_line_feeds(_decoded(path)):
        blocks.append(block)
        if (size := size + len(block)) >= count:
            break
    return "".join(blocks)[:count]


def raw_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream each line's number, from 1, and the line without its ending."""
    return enumerate(chain.from_iterable(_lines_by_block(path)), 1)


def _lines_by_block(path: Path) -> Iterator[list[str]]:
    number, unfinished = 1, ""
    for block in _with_line_feeds(_decoded(path)):
        text = unfinished + block
        _require_decoded(block, path, number)
        lines = text.split("\n")
        if len(lines[0]) >= LONGEST_LINE:  # the others are shorter than a block
            raise StapesError(
                f"{path}:{number}: the line has over {LONGEST_LINE - 1:,} characters. Give each "
                "utterance a line of its own."
            )
        if "\ufeff" in text:  # joined files have byte-order marks inside
            lines = [line.lstrip("\ufeff") for line in lines]
        unfinished = lines.pop()
        number += len(lines)
        yield lines
    if unfinished:
        yield [unfinished]


def _require_decoded(text: str, path: Path, first_line: int) -> None:
    if ("\0" in text or not text.isascii()) and (undecoded := UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, undecoded.start())
        raise StapesError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Stream each line that is not blank, as `path:number` for messages and the stripped line."""
    name = str(path)
    for number, line in raw_lines(path):
        if line := line.strip():
            yield f"{name}:{number}", line
