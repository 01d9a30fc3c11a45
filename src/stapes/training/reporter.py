"""What a run tells its callbacks: statistics, plots, clips and events, each when it is due."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stapes.config.spans import Progress
from stapes.io.files import write_text
from stapes.task import MAIN, ExampleStream
from stapes.training.callbacks.base import Callback
from stapes.training.callbacks.mllog import MlLog
from stapes.training.callbacks.monitor import Monitor
from stapes.training.callbacks.profiling import Profiler
from stapes.training.callbacks.tracking import trackers
from stapes.training.distributed.sharded_tensors import whole_on_rank0
from stapes.training.learner import Learner
from stapes.training.modules import module_table
from stapes.training.run_folder import MODULES
from stapes.training.status import Status
from stapes.training.validation import metric_means, validate_batch

log = logging.getLogger(__name__)


class Reporter:
    """Observes a learner, and changes nothing in it. All ranks must call each method together.

    Attributes:
        callbacks: Only rank 0 has any, and only inside `opened`.
    """

    def __init__(self, learner: Learner, folder: Path, status: Status | None = None) -> None:
        self.learner, self.world, self.folder = learner, learner.world, folder
        self.status = status or Status(name=folder.name)
        self.callbacks: list[Callback] = []

    def introduce(self) -> None:
        """Log where each rank runs, and write the table of the model's modules."""
        places = self.world.gather(f"{socket.gethostname()} (pid {os.getpid()})")
        log.info("Ranks: %s", ", ".join(f"{rank} on {at}" for rank, at in enumerate(places)))
        table = module_table(self.learner.task.model, self.learner.updater.trained)
        self.world.run_on_rank0(lambda: write_text(self.folder / MODULES, table))

    @contextmanager
    def opened(self, facts: Mapping[str, object]) -> Iterator[None]:
        """Create the callbacks, and close them on exit. `facts` are for the MLPerf log."""
        folder, learner = self.folder, self.learner
        settings, schedule, task = learner.settings, learner.schedule, learner.task
        if self.world.is_rank0:
            self.status.epoch = learner.main_loader.epochs_done
            monitor = Monitor(folder, settings, schedule.run_length, learner.step, self.status)
            self.callbacks = [monitor, *trackers(folder, settings.log, self.status.name)]
            if settings.log.profile_from_step:
                self.callbacks.append(Profiler(folder, settings.log))
            if settings.log.mllog:
                sizes = {
                    "global_batch_size": round(schedule.examples_per_step),
                    "train_samples": round(schedule.examples_per_step * schedule.steps_per_epoch),
                    "eval_samples": sum(map(len, task.dev.epoch_batches(0, 0))),
                }
                self.callbacks.append(MlLog(folder, settings, {**sizes, **task.facts(), **facts}))
        with ExitStack() as stack:
            for callback in self.callbacks:
                stack.callback(callback.close)
            yield

    def event(self, kind: str, details: Mapping[str, object]) -> None:
        """Log something that happened at the latest step."""
        for callback in self.callbacks:
            callback.on_event(self.learner.step, self.learner.main_loader.epoch, kind, details)

    def statistics(self, rolling_loss: float) -> None:
        """Log the means since the last entry, and the state after the latest step."""
        learner, stream = self.learner, self.learner.task.streams[MAIN]
        values = learner.meter.take_window() | {"lr": learner.lr, "rolling_loss": rolling_loss}
        if scales := [scale.value for scale in learner.updater.loss_scales.values()]:
            values["loss_scale"] = min(scales)
        if isinstance(stream, ExampleStream):
            lengths = stream.lengths_of(learner.last_batch)
            values |= {"shortest": min(lengths), "longest": max(lengths)}
        for callback in self.callbacks:
            callback.on_log(learner.step, learner.main_loader.epoch, values)

    def samples(self, since: Progress) -> None:
        """Log the histograms, pictures, clips and error rate that the latest step has made due."""
        learner, intervals = self.learner, self.learner.settings.log
        if learner.progress.passed(intervals.histogram_epochs, since):
            weights = whole_on_rank0(learner.weights.parameters())
            for callback in self.callbacks:
                callback.on_histograms(learner.step, learner.main_loader.epoch, weights)
        if learner.progress.passed(intervals.picture_epochs, since):
            pictures = learner.pictures()
            with learner.evaluating():
                clips = self.world.run_on_rank0(lambda: learner.task.clips(self.world.device))
            for callback in self.callbacks:
                callback.on_pictures(learner.step, pictures, clips)
        if learner.progress.passed(intervals.error_rate_every, since):
            with learner.evaluating(averaged=False):
                self.event("train_errors", self.world.run_on_rank0(self._errors_in_last_batch))

    def _errors_in_last_batch(self) -> dict[str, object]:
        task, rows = self.learner.task, self.learner.last_batch
        results = validate_batch(task, task.load_for_decoding, rows, self.world.device)
        return {"wer": metric_means(task, results)["wer"], "sample": results[0].samples[0]}
