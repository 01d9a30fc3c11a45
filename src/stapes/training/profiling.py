"""A `torch.profiler` trace of a few steps."""

import logging
from pathlib import Path

from torch.profiler import profile

from stapes.files import replacing
from stapes.training.config import LogSettings
from stapes.training.observer import Observer

log = logging.getLogger(__name__)


class Profiler(Observer):
    def __init__(self, folder: Path, settings: LogSettings) -> None:
        first = settings.profile_from_step
        self.steps, self.file = range(first, first + settings.profile_steps), folder / "trace.json"
        self.recording: profile | None = None

    def step_begins(self, step: int) -> None:
        if step in self.steps and not self.recording:
            self.recording = profile()  # of every kind of device that there is
            self.recording.start()

    def step_ended(self, step: int, epochs_done: float) -> None:
        if step + 1 not in self.steps:
            self.close()

    def close(self) -> None:
        if self.recording:
            self.recording.stop()
            with replacing(self.file) as scratch:
                self.recording.export_chrome_trace(str(scratch))
            log.info("Wrote %s, a trace that Perfetto or chrome://tracing opens", self.file)
            self.recording = None
