"""Showing a run: a live bar, plain lines, a JSON-lines log and TensorBoard."""

import json
import logging
import math
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from stapes.console import ALSO_IN_BAR, progress_bar
from stapes.training.history import Epoch

log = logging.getLogger(__name__)

QUIET_SECONDS = 30  # the longest that a plain log stays silent within an epoch


class Monitor:
    """Used by the leading process only."""

    def __init__(self, folder: Path, epochs: int, step: int, log_bytes: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.epochs = epochs
        # Whatever was logged after the checkpoint is about to happen again, so it is dropped.
        self.lines = (folder / "log.jsonl").open("ab")
        self.lines.truncate(min(log_bytes, self.lines.tell()))
        self.lines.seek(0, 2)
        self.board = SummaryWriter(folder / "tensorboard", purge_step=step + 1, flush_secs=10)
        self.bar = progress_bar()
        self.task = self.bar.add_task("Training", total=epochs, status="")
        self.bar.start()
        self.last_line = time.monotonic()

    @property
    def log_bytes(self) -> int:
        return self.lines.tell()

    def advance(self, epochs_done: float) -> None:
        title = f"Epoch {min(int(epochs_done) + 1, self.epochs)}/{self.epochs}"
        self.bar.update(self.task, completed=epochs_done, description=title)

    def steps(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        self._record("train", step, epoch, values)
        if time.monotonic() - self.last_line > QUIET_SECONDS:
            self._line(f"epoch {epoch}/{self.epochs}  step {step}  {_listed(values)}")

    def epoch(self, epoch: Epoch, samples: Sequence[str]) -> None:
        self._record("dev", epoch.step, epoch.epoch, epoch.dev)
        # Indented, it is a code block to TensorBoard, so a transcript is never taken as markup.
        self.board.add_text(
            "dev/samples", textwrap.indent("\n\n".join(samples), "    "), epoch.step
        )
        self.board.flush()
        self.bar.update(self.task, status=f"dev: {_listed(epoch.dev)}")
        self._line(
            f"epoch {epoch.epoch}/{self.epochs}  step {epoch.step}  {_listed(epoch.train)}  "
            f"dev: {_listed(epoch.dev)}  {epoch.seconds:.0f} s"
        )

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
        self.board.close()
        self.lines.close()

    def _record(self, kind: str, step: int, epoch: int, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        entry = {"kind": kind, "step": step, "epoch": epoch, **finite}
        self.lines.write(json.dumps(entry).encode() + b"\n")
        self.lines.flush()
        for name, value in values.items():
            self.board.add_scalar(f"{kind}/{name}", value, step)

    def _line(self, text: str) -> None:
        log.info("%s", text, extra=ALSO_IN_BAR)
        self.last_line = time.monotonic()


def _listed(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
