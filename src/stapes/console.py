"""What a stage tells its user: a live bar on a terminal, plain lines everywhere else."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Pass as `extra=` with a line that a live bar already shows, to keep it off the terminal.
ALSO_IN_BAR = {"in_bar": True}


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (getattr(record, "in_bar", False) and is_live()):
            # Looked up each time, because a live bar swaps stderr in order to stay below it.
            print(record.getMessage(), file=sys.stderr, flush=True)


def harmless(text: str) -> str:
    """Without the control codes that a terminal would obey."""
    return re.sub("[\0-\t\v-\x1f\x7f-\x9f]", "\ufffd", text)


def is_live() -> bool:
    return sys.__stderr__ is not None and sys.__stderr__.isatty()


def start_logging(file: Path | None) -> None:
    logger = logging.getLogger("stapes")
    for handler in logger.handlers:
        handler.close()
    logger.handlers = [_Terminal()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(file, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(handler)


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
    if not is_live():
        yield from items
        return
    with progress_bar() as bar:
        task = bar.add_task(title, total=total, status="")
        for item in items:
            yield item
            bar.advance(task)
