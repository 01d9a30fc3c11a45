"""A `torch.profiler` trace of a few steps."""

import logging
from pathlib import Path

from torch.profiler import profile

from stapes.io.files import replacing
from stapes.training.callbacks.base import Callback
from stapes.training.config import LogSettings

log = logging.getLogger(__name__)


class Profiler(Callback):
    """Profiles the steps that `train.log` names, and writes `trace.json` in the run folder."""

    def __init__(self, folder: Path, settings: LogSettings) -> None:
        first = settings.profile_from_step
        self.steps, self.file = range(first, first + settings.profile_steps), folder / "trace.json"
        self.profiler: profile | None = None

    def on_step_start(self, step: int) -> None:
        if step in self.steps and not self.profiler:
            self.profiler = profile()  # records the CPU and any GPU
            self.profiler.start()

    def on_step_end(self, step: int, epochs_done: float) -> None:
        if step + 1 not in self.steps:
            self.close()

    def close(self) -> None:
        if self.profiler:
            self.profiler.stop()
            with replacing(self.file) as scratch:
                self.profiler.export_chrome_trace(str(scratch))
            log.info("Wrote %s, a trace that Perfetto or chrome://tracing opens", self.file)
            self.profiler = None
