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
# The launcher passes a signal on by writing its name to the file that this variable names. A
# worker that is still starting has no handler yet, and would die of the signal itself.
SIGNAL_FILE = "STAPES_SIGNAL_FILE"
PEER_ENDED = "a training process ended early. Unless it said why, run the same command to resume."


class Paused(StapesError):
    """The run is saved and unfinished."""

    exit_status = 75  # EX_TEMPFAIL
    heading = "paused"


@dataclass
class Interrupts:
    deadline: float = math.inf  # on time.monotonic's clock
    signal_name: str = ""

    def signalled(self) -> str:
        """The signal that came, if any. One process may know before the others."""
        if not self.signal_name and (file := os.environ.get(SIGNAL_FILE)):
            self.signal_name = Path(file).read_text() if os.path.exists(file) else ""
        return self.signal_name

    def reason_to_pause(self, may_time_out: bool) -> str:
        if name := self.signalled():
            return f"the job received {name}"
        return "the job's time is up" if may_time_out and time.monotonic() > self.deadline else ""

    def note(self, name: str) -> None:
        self.signal_name = name


@contextmanager
def on_signals(react: Callable[[str], None]) -> Iterator[None]:
    """Call `react` with the signal's name. Under nohup, a hang-up stays ignored."""
    former = {
        number: signal.signal(number, lambda number, _: react(signal.Signals(number).name))
        for number in SIGNALS
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
