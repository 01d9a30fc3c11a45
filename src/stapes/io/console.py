"""What a terminal shows: the log, tables, and progress as a live bar or else as plain lines."""

from __future__ import annotations

import logging
import re
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

from stapes.errors import StapesError, writing_to

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Pass as `extra=` with a line that a live bar already shows, to keep it off the terminal.
ALSO_IN_BAR = {"in_bar": True}
# Pass as `extra=` with a line that is worth showing even when a whole pipeline runs.
HEADLINE = {"is_headline": True}
STANDARD_OUTPUT = "standard output"
# Environment variables. A pipeline sets the first for its stages, unless the user sets the second.
QUIET, VERBOSE = "STAPES_QUIET", "STAPES_VERBOSE"
LAST_WORDS = re.compile(r"^[\d :-]*(stapes: (?:paused|error): )", re.MULTILINE)


class _Terminal(logging.Handler):
    def __init__(self, is_quiet: bool) -> None:
        super().__init__()
        self.is_quiet = is_quiet

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "in_bar", False) and is_live():
            return
        text = record.getMessage()
        if self.is_quiet:
            if record.levelno < logging.WARNING and not getattr(record, "is_headline", False):
                return
            text = textwrap.indent(text, "  ")  # below the pipeline's line for the stage
        # Looked up each time, because a live bar swaps stderr in order to stay below it.
        print(text, file=sys.stderr, flush=True)


class _LogFile(logging.Handler):
    """A log file that, unlike logging's FileHandler, fails the command if it cannot be written."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file.absolute()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        file.parent.mkdir(parents=True, exist_ok=True)
        self.stream = file.open("ab", buffering=0)  # unbuffered, so that closing it cannot fail

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        with writing_to(self.file):
            while line:
                line = line[self.stream.write(line) :]

    def close(self) -> None:
        self.stream.close()
        super().close()


class NamedOutput:
    """Wraps standard output, so that an out-of-space error says what was being written."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        with writing_to(STANDARD_OUTPUT):
            return self.stream.write(text)

    def flush(self) -> None:
        with writing_to(STANDARD_OUTPUT):
            self.stream.flush()

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


def harmless(text: str) -> str:
    """Replace the control characters that a terminal would act on, apart from line feeds."""
    return re.sub("[\0-\t\v-\x1f\x7f-\x9f]", "\ufffd", text)


def columns(rows: Sequence[Sequence[object]], gap: str = "  ") -> Iterator[str]:
    """Yield each row as a line, padded so that the columns line up in a terminal."""
    widths = [max(_width(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            f"{cell}{' ' * (width - _width(str(cell)))}"
            for cell, width in zip(row, widths, strict=True)
        )
        yield gap.join(padded).rstrip()


def _width(text: str) -> int:
    """The number of terminal columns that a text takes."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "FW") for c in spacing)


def duration_in_words(seconds: float) -> str:
    """A rough duration, such as `40 s`, `12 min` or `3.5 h`."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def size_in_words(size: int) -> str:
    """A rough number of bytes, such as `40 kB` or `3.5 GB`."""
    if size < 10**6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:.1f} MB" if size < 10**9 else f"{size / 1e9:.1f} GB"


def is_live() -> bool:
    """Whether stderr is a terminal, on which a progress bar can be drawn."""
    return sys.__stderr__ is not None and sys.__stderr__.isatty()


def start_logging(file: Path | None, is_quiet: bool = False) -> None:
    """Send Stapes's log to stderr, and also append it to `file` if one is given.

    With `is_quiet`, stderr gets only the warnings and the headlines.
    """
    logger = logging.getLogger("stapes")
    for handler in logger.handlers:
        handler.close()
    logger.handlers = [_Terminal(is_quiet=False)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if file:
        logger.handlers = [_Terminal(is_quiet), _LogFile(file)]


def log_last_words(error: StapesError) -> None:
    """Log the error that ends a command.

    A quiet stage writes it only to its log, from which the pipeline prints it at the very end.
    """
    message, logger = f"stapes: {error.heading}: {error}", logging.getLogger("stapes")
    terminal, *files = logger.handlers
    if isinstance(terminal, _Terminal) and terminal.is_quiet:
        with suppress(OSError):  # the log's disk may be full
            files[0].handle(logging.makeLogRecord({"msg": message}))
            return
    with suppress(OSError):  # the terminal is told first
        logger.error("%s", message)


def last_words_in(log: Path) -> str:
    """The message of `log_last_words` at the end of a log. Empty if there is none."""
    with suppress(OSError):
        if starts := [*LAST_WORDS.finditer(text := log.read_text("utf-8", "replace"))]:
            return text[starts[-1].start(1) :].strip()
    return ""


def progress_bar(estimates_time: bool = True) -> Progress:
    """A bar whose tasks have a `status` field. It draws nothing unless stderr is a terminal.

    Without `estimates_time`, each task gives its own estimate, in the field `time_left`.
    """
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TimeRemainingColumn(elapsed_when_finished=True)
        if estimates_time
        else progress.TextColumn("{task.fields[time_left]}", markup=False),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        disable=not is_live(),
        refresh_per_second=2,
        redirect_stdout=False,
    )


def track(items: Iterable[T], total: int | None, title: str) -> Iterator[T]:
    """Yield the items, and show a progress bar if stderr is a terminal."""
    if not is_live():
        yield from items
        return
    with progress_bar() as bar:
        task = bar.add_task(title, total=total, status="")
        for item in items:
            yield item
            bar.advance(task)
