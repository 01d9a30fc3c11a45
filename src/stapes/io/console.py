"""Logging and progress: a live bar on a terminal, and plain lines everywhere else."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

from stapes.errors import writing_to

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Pass as `extra=` with a line that a live bar already shows, to keep it off the terminal.
ALSO_IN_BAR = {"in_bar": True}
STANDARD_OUTPUT = "standard output"


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (getattr(record, "in_bar", False) and is_live()):
            # Looked up each time, because a live bar swaps stderr in order to stay below it.
            print(record.getMessage(), file=sys.stderr, flush=True)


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


def is_live() -> bool:
    """Whether stderr is a terminal, on which a progress bar can be drawn."""
    return sys.__stderr__ is not None and sys.__stderr__.isatty()


def start_logging(file: Path | None) -> None:
    """Send Stapes's log to stderr, and also append it to `file` if one is given."""
    logger = logging.getLogger("stapes")
    for handler in logger.handlers:
        handler.close()
    logger.handlers = [_Terminal()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if file:
        logger.addHandler(_LogFile(file))


def progress_bar() -> Progress:
    """A bar whose tasks have a `status` field. It draws nothing unless stderr is a terminal."""
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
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
