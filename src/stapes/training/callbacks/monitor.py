"""A run's standard logging: a progress bar, console lines, `log.jsonl` and TensorBoard."""

import json
import logging
import math
import textwrap
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]
from torch import Tensor
from torch.utils.tensorboard import summary

from stapes.config.spans import RunLength
from stapes.errors import writing_to
from stapes.io.console import ALSO_IN_BAR, HEADLINE, duration_in_words, harmless, progress_bar
from stapes.io.files import append_line
from stapes.task import AudioClip, Picture
from stapes.training.callbacks.base import Callback
from stapes.training.config import TrainSettings
from stapes.training.history import ValidationPoint, best_points
from stapes.training.run_folder import LOG, TENSORBOARD
from stapes.training.status import Status

log = logging.getLogger(__name__)

CONSOLE_SECONDS = 30  # between lines on the console, within an epoch
# A pipeline that writes to a file shows a line for each eighth of the run, and at least this often.
HEADLINES, HEADLINE_SECONDS = 8, 900
# The time left goes by the pace over the last tenth of the run, as the first steps are slower.
MARKS_IN_RUN, MARKS = 100, 10
HISTOGRAM_BINS = 24
# These would make a line too long to read, so they are only in `log.jsonl` and TensorBoard.
OFF_CONSOLE = (
    "examples",
    "examples_per_second",
    "clipped_lr",
    "rolling_loss",
    "shortest",
    "longest",
)
ZOOM = 6  # pictures are enlarged by this factor, or TensorBoard would blur their cells


class Monitor(Callback):
    """Shows progress on the console, and writes the same values to `log.jsonl` and TensorBoard.

    Args:
        folder: The run folder.
        settings: The `train` section of the recipe.
        run: The length of the run, without its extra epochs.
        step: The number of steps already taken, if the run is resuming.
        status: The job's status, with the epochs already done. It gets the progress from here on.
    """

    def __init__(
        self, folder: Path, settings: TrainSettings, run: RunLength, step: int, status: Status
    ) -> None:
        epochs = run.epochs + settings.extra.epochs
        self.epochs, self.settings = math.ceil(epochs), settings
        self.log_file = folder / LOG
        self.tensorboard = _EventWriter(folder / TENSORBOARD, step + 1)
        self.bar = progress_bar(estimates_time=False)
        self.bar_task = self.bar.add_task("Training", total=epochs, status="", time_left="")
        self.bar.start()
        self.status, status.epochs = status, epochs
        self.last_print_time = self.last_headline_time = time.monotonic()
        self.shares_shown = -1  # so that the job's first validation is a headline
        self.marks: deque[tuple[float, float]] = deque(maxlen=MARKS)  # the time and the epochs done

    def on_step_end(self, step: int, epochs_done: float) -> None:
        status, now = self.status, time.monotonic()
        status.epoch = epochs_done
        if not self.marks or epochs_done >= self.marks[-1][1] + status.epochs / MARKS_IN_RUN:
            self.marks.append((now, epochs_done))
        then, done_then = self.marks[0]
        if epochs_done > done_then:
            pace = (now - then) / (epochs_done - done_then)
            status.seconds_left = max(0, round(pace * (status.epochs - epochs_done)))
        title = f"Epoch {min(int(epochs_done) + 1, self.epochs)}/{self.epochs}"
        self.bar.update(
            self.bar_task, completed=epochs_done, description=title, time_left=self._time_left
        )
        if now - self.last_headline_time > HEADLINE_SECONDS:
            self._print(f"epoch {epochs_done:.2f}/{self.epochs}  {self._time_left}", True)

    @property
    def _time_left(self) -> str:
        seconds = self.status.seconds_left
        return f"{duration_in_words(seconds)} left" if seconds else ""

    def on_log(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        self._log_scalars(step, epoch, "train", values)
        if time.monotonic() - self.last_print_time > CONSOLE_SECONDS:
            shown = {name: v for name, v in values.items() if not name.endswith(OFF_CONSOLE)}
            self._print(f"epoch {epoch}/{self.epochs}  step {step}  {_format_values(shown)}")

    def on_event(self, step: int, epoch: int, kind: str, details: Mapping[str, object]) -> None:
        self._log_json(step, epoch, kind, details)
        self._log_text(step, f"events/{kind}", json.dumps(details))
        if isinstance(wer := details.get("wer"), float):
            self.tensorboard.add(summary.scalar("train/wer", wer), step)
            self._print(
                harmless(f"step {step}  training batch: wer {wer:.4g}\n{details['sample']}")
            )

    def on_validation_end(self, point: ValidationPoint, samples: Sequence[str]) -> None:
        self._log_scalars(point.step, point.epoch, "dev", point.dev | point.details)
        times = {"seconds": point.seconds, "validation_seconds": point.validation_seconds}
        self._log_scalars(point.step, point.epoch, "time", times)
        self._log_json(point.step, point.epoch, "samples", {"samples": samples})
        self._log_text(point.step, "dev/samples", "\n\n".join(samples))
        dev = f"dev: {_format_values(point.dev)}"
        self.bar.update(self.bar_task, status=dev)
        if point.step:
            share = int(HEADLINES * point.progress.epochs / self.status.epochs)
            is_headline, self.shares_shown = share > self.shares_shown, share
            self._print(
                f"epoch {point.epoch}/{self.epochs}  step {point.step}  "
                f"{_format_values(point.train)}  {dev}  {point.seconds:.0f} s  {self._time_left}",
                is_headline,
            )
        else:
            self._print(f"the starting model  {dev}  {point.seconds:.0f} s", is_headline=True)
        for name, metrics in point.by_set.items():
            self._print(harmless(f"  {name}: {_format_values(metrics)}"))

    def on_train_end(self, history: Sequence[ValidationPoint]) -> None:
        [best], last = best_points(history, self.settings, 1), history[-1]
        validating = sum(point.validation_seconds for point in history if not point.is_inherited)
        log.info(
            "Trained to step %d, in %.0f s and %.0f s of validation. Best dev %s: %.4g, at %s.",
            *(last.step, last.seconds - validating, validating),
            *(self.settings.metric, best.score(self.settings), best.name),
            extra=HEADLINE,
        )

    def on_histograms(self, step: int, epoch: int, weights: Mapping[str, Tensor]) -> None:
        counted = {name: self._log_histogram(name, each, step) for name, each in weights.items()}
        self._log_json(step, epoch, "histograms", {"weights": counted})

    def on_pictures(
        self, step: int, pictures: Mapping[str, Picture], clips: Mapping[str, AudioClip]
    ) -> None:
        for name, (samples, rate) in clips.items():
            audible = samples.float().nan_to_num().clamp(-1, 1).cpu()
            self.tensorboard.add(summary.audio(f"dev/{name}", audible, rate), step)
        for name, picture in pictures.items():
            image = np.array(picture["values"]).repeat(ZOOM, 0).repeat(ZOOM, 1)
            self.tensorboard.add(summary.image(f"dev/{name}", image, dataformats="HW"), step)

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def _log_scalars(self, step: int, epoch: int, kind: str, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self._log_json(step, epoch, kind, finite)
        for name, value in values.items():
            self.tensorboard.add(summary.scalar(f"{kind}/{name}", value), step)

    def _log_text(self, step: int, tag: str, text: str) -> None:
        # Indenting makes it a Markdown code block, so a transcript is never read as markup.
        self.tensorboard.add(summary.text(tag, textwrap.indent(text, "    ")), step)

    def _log_histogram(self, name: str, weight: Tensor, step: int) -> dict[str, object]:
        """Write a weight's histogram to TensorBoard, and return it for `log.jsonl`."""
        values = weight.detach().float().cpu().flatten().nan_to_num(0, 0, 0)
        counts, edges = (part.tolist() for part in values.histogram(HISTOGRAM_BINS))
        histogram = summary.histogram_raw(
            f"weights/{name}",
            min=edges[0],
            max=edges[-1],
            num=len(values),
            sum=values.sum().item(),
            sum_squares=values.square().sum().item(),
            bucket_limits=edges[1:],
            bucket_counts=counts,
        )
        self.tensorboard.add(histogram, step)
        return {"low": edges[0], "high": edges[-1], "counts": list(map(int, counts))}

    def _log_json(self, step: int, epoch: int, kind: str, values: Mapping[str, object]) -> None:
        append_line(
            self.log_file, json.dumps({"kind": kind, "step": step, "epoch": epoch, **values})
        )

    def _print(self, text: str, is_headline: bool = False) -> None:
        self.last_print_time = time.monotonic()
        if is_headline:
            self.last_headline_time = self.last_print_time
        log.info("%s", text.rstrip(), extra=ALSO_IN_BAR | HEADLINE if is_headline else ALSO_IN_BAR)


class _EventWriter:
    """Writes a TensorBoard event file synchronously.

    torch's `SummaryWriter` writes from a thread. On a full disk that thread dies with a traceback,
    and can leave training waiting for it.

    TensorBoard discards whatever earlier jobs logged from `first_step` on.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.file = folder / f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}"
        self._write(step=first_step, file_version="brain.Event:2")
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(step=first_step, session_log=start)

    def add(self, summary: summary_pb2.Summary, step: int) -> None:
        self._write(step=step, summary=summary)

    def _write(self, **fields: object) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields)
        with writing_to(self.file), self.file.open("ab") as stream:
            RecordWriter(stream).write(event.SerializeToString())


def _format_values(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
