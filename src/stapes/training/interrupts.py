"""Reasons for a job to save and pause: signals and time limits."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stapes.errors import StapesError

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP)
# This environment variable names a file. The launcher forwards a signal by writing its name there,
# because a real signal would kill a worker that is still starting and has no handler yet.
SIGNAL_FILE = "STAPES_SIGNAL_FILE"
# The reasons for a pause that the user asked for, and that no engine is to undo.
BY_COMMAND, BY_CONTROL_FILE = "`stapes pause` asked for it", "control.yaml says stop"
PEER_ENDED = "a training process ended early. Unless it said why, run the same command to resume."


class Paused(StapesError):
    """Training is saved but unfinished. Running the same command again resumes it."""

    exit_status = 75  # EX_TEMPFAIL
    heading = "paused"


@dataclass
class Interrupts:
    """The job's deadline, and any signal that it has received."""

    deadline: float = math.inf  # on time.monotonic's clock
    signal_name: str = ""

    def signalled(self) -> str:
        """The name of the signal received, or "". One rank may see it before the others."""
        if not self.signal_name and (file := os.environ.get(SIGNAL_FILE)):
            self.signal_name = Path(file).read_text() if os.path.exists(file) else ""
        return self.signal_name

    def reason_to_pause(self, may_time_out: bool) -> str:
        """Why the job should pause now, or "". The deadline counts only if `may_time_out`."""
        if name := self.signalled():
            return f"the job received {name}"
        return "the job's time is up" if may_time_out and time.monotonic() > self.deadline else ""

    def note(self, name: str) -> None:
        """Record that the signal with this name was received."""
        self.signal_name = name


@contextmanager
def on_signals(handle: Callable[[str], None]) -> Iterator[None]:
    """Inside the block, call `handle` with the name of any of `SIGNALS` that arrives.

    Under nohup, SIGHUP stays ignored.
    """
    previous_handlers = {
        number: signal.signal(number, lambda number, _: handle(signal.Signals(number).name))
        for number in SIGNALS
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
