"""Showing a run: a live bar, plain lines, a JSON-lines log and TensorBoard."""

import json
import logging
import math
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.tensorboard import summary

from stapes.console import ALSO_IN_BAR, progress_bar
from stapes.files import append_line
from stapes.task import Picture
from stapes.training.board import Board
from stapes.training.config import TrainSettings
from stapes.training.history import Epoch
from stapes.training.observer import Observer
from stapes.training.runs import LOG

log = logging.getLogger(__name__)

QUIET_SECONDS = 30  # the longest that a plain log stays silent within an epoch
BINS = 24
ZOOM = 6  # or TensorBoard would blur a picture's cells


class Monitor(Observer):
    def __init__(self, folder: Path, settings: TrainSettings, model: nn.Module, step: int) -> None:
        self.epochs, self.histogram_epochs = settings.total_epochs, settings.log.histogram_epochs
        self.model = model
        self.log_file, self.board = folder / LOG, Board(folder / "tensorboard", step + 1)
        self.bar = progress_bar()
        self.task = self.bar.add_task("Training", total=self.epochs, status="")
        self.bar.start()
        self.last_line = time.monotonic()

    def step_ended(self, step: int, epochs_done: float) -> None:
        title = f"Epoch {min(int(epochs_done) + 1, self.epochs)}/{self.epochs}"
        self.bar.update(self.task, completed=epochs_done, description=title)

    def measured(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        self._scalars(step, epoch, "train", values)
        if time.monotonic() - self.last_line > QUIET_SECONDS:
            self._line(f"epoch {epoch}/{self.epochs}  step {step}  {_listed(values)}")

    def happened(self, step: int, epoch: int, kind: str, details: Mapping[str, Any]) -> None:
        self._record(step, epoch, kind, details)
        self._text(step, f"events/{kind}", json.dumps(details))

    def epoch_ended(self, epoch: Epoch, samples: Sequence[str]) -> None:
        self._scalars(epoch.step, epoch.epoch, "dev", epoch.dev)
        self._record(epoch.step, epoch.epoch, "samples", {"samples": samples})
        self._text(epoch.step, "dev/samples", "\n\n".join(samples))
        if self.histogram_epochs and epoch.epoch % self.histogram_epochs == 0:
            named = self.model.named_parameters()
            weights = {name: self._histogram(name, x, epoch.step) for name, x in named}
            self._record(epoch.step, epoch.epoch, "histograms", {"weights": weights})
        self.bar.update(self.task, status=f"dev: {_listed(epoch.dev)}")
        self._line(
            f"epoch {epoch.epoch}/{self.epochs}  step {epoch.step}  {_listed(epoch.train)}  "
            f"dev: {_listed(epoch.dev)}  {epoch.seconds:.0f} s"
        )

    def pictured(self, step: int, pictures: Mapping[str, Picture]) -> None:
        for name, picture in pictures.items():
            image = np.array(picture["values"]).repeat(ZOOM, 0).repeat(ZOOM, 1)
            self.board.add(summary.image(f"dev/{name}", image, dataformats="HW"), step)

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def _scalars(self, step: int, epoch: int, kind: str, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self._record(step, epoch, kind, finite)
        for name, value in values.items():
            self.board.add(summary.scalar(f"{kind}/{name}", value), step)

    def _text(self, step: int, tag: str, text: str) -> None:
        # Indented, it is a code block to TensorBoard, so a transcript is never taken as markup.
        self.board.add(summary.text(tag, textwrap.indent(text, "    ")), step)

    def _histogram(self, name: str, weight: Tensor, step: int) -> dict[str, Any]:
        values = weight.detach().float().cpu().flatten().nan_to_num(0, 0, 0)
        counts, edges = (part.tolist() for part in values.histogram(BINS))
        sums = values.sum().item(), values.square().sum().item()
        histogram = edges[0], edges[-1], len(values), *sums, edges[1:], counts
        self.board.add(summary.histogram_raw(f"weights/{name}", *histogram), step)
        return {"low": edges[0], "high": edges[-1], "counts": list(map(int, counts))}

    def _record(self, step: int, epoch: int, kind: str, values: Mapping[str, Any]) -> None:
        append_line(
            self.log_file, json.dumps({"kind": kind, "step": step, "epoch": epoch, **values})
        )

    def _line(self, text: str) -> None:
        log.info("%s", text, extra=ALSO_IN_BAR)
        self.last_line = time.monotonic()


def _listed(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
