"""The training loop.

Everything random is seeded by its position in the run, so a checkpoint holds counters and no
generator states, and a resumed run takes the very steps that an uninterrupted one would. On a
GPU the two still differ by rounding, as some kernels add in no fixed order.
"""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from stapes.errors import StapesError, suggest
from stapes.files import digest
from stapes.machine import usable_cores
from stapes.task import MAIN, Task
from stapes.tensor_files import load_state, save_state, save_weights
from stapes.training.config import TrainSettings
from stapes.training.ema import MovingAverage, copy_all
from stapes.training.feed import Feed
from stapes.training.history import Epoch, best_epochs, last_epochs
from stapes.training.meter import Meter
from stapes.training.monitor import Monitor
from stapes.training.schedules import rate_factor
from stapes.training.updater import Inputs, Updater
from stapes.training.validation import validate
from stapes.training.world import World

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
MOST_SKIPS_IN_A_ROW = 15


class Trainer:
    def __init__(self, task: Task, settings: TrainSettings, world: World, folder: Path) -> None:
        if settings.metric not in task.metrics:
            advice = suggest(settings.metric, task.metrics)
            raise StapesError(
                f"train.metric cannot be '{settings.metric}' for this model. {advice}"
            )
        self.task, self.settings, self.world, self.folder = task, settings, world, folder
        task.model.to(world.device).train()
        if settings.compile:
            for module in task.compilable():
                module.compile(dynamic=True)
        self.updater = Updater(task, settings, world)
        self.average = MovingAverage(task.model, settings.ema)
        workers = settings.workers
        if workers == "auto":
            workers = 0 if world.device.type == "cpu" else min(4, usable_cores())
        self.feeds = {
            name: Feed(stream, settings.seed, settings.accumulate, workers, world)
            for name, stream in task.streams.items()
        }
        self.meter = Meter(world)
        self.monitor: Monitor | None = None
        self.step = self.skips_in_a_row = 0
        self.lr = 0.0
        self.history: list[Epoch] = []
        self.started = time.monotonic()

    def run(self) -> list[Epoch]:
        """Train to the end, from the folder's checkpoint if it has one."""
        log_bytes = self._restore() if (self.folder / CHECKPOINT).exists() else 0
        if self.world.leads:
            self.monitor = Monitor(self.folder, self.settings.max_epochs, self.step, log_bytes)
        try:
            while len(self.history) < self.settings.max_epochs:
                self.take_step()
                if self.feeds[MAIN].exhausted:
                    self._finish_epoch()
                    self._save()
                elif self.step % self.settings.log_every_steps == 0:
                    self._report()
        finally:
            if self.monitor:
                self.monitor.close()
        return self.history

    def take_step(self) -> None:
        started, main = time.perf_counter(), self.feeds[MAIN]
        before = main.epochs_done
        updates = self.task.updates(self.step)
        streams = dict.fromkeys([MAIN, *(update.stream for update in updates)])
        inputs = {name: self._fetch(self.feeds[name]) for name in streams}

        # The step's midpoint, so that neither the first step nor the last has a rate of zero.
        progress = (before + main.epochs_done) / 2 / self.settings.max_epochs
        self.lr = self.settings.lr * rate_factor(self.settings.schedule, progress)
        self._seed_step()
        finite = True
        for update in updates:
            result = self.updater.run(update, inputs[update.stream], self.step, main.epoch, self.lr)
            self.meter.add_update(result, inputs[update.stream].counts)
            finite &= math.isfinite(result.gradient_norm)
        self.step += 1
        self.average.update(self.step)
        self._count_skips(finite)
        self.meter.add_step(inputs[MAIN].counts, time.perf_counter() - started)
        if self.monitor:
            self.monitor.advance(main.epochs_done)

    def _fetch(self, feed: Feed) -> Inputs:
        with self.meter.timing("waiting"):
            shares = feed.take()
        with self.meter.timing("preparing"):
            batches = [share.batch.to(self.world.device) for share in shares]
        return Inputs(
            batches=batches,
            counted=[share.counted for share in shares],
            counts=self.world.total(share.batch.counts for share in shares if share.counted),
        )

    def _seed_step(self) -> None:
        seed = int(digest(self.settings.seed, self.step, self.world.rank), 16)
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _count_skips(self, finite: bool) -> None:
        self.skips_in_a_row = 0 if finite else self.skips_in_a_row + 1
        if not finite:
            log.warning("Step %d was skipped: its gradient is not finite", self.step)
        if self.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise StapesError(f"training diverged by step {self.step}. Lower train.lr.")

    def _report(self) -> None:
        values = self.meter.report() | {"lr": self.lr}
        if self.monitor:
            self.monitor.steps(self.step, self.feeds[MAIN].epoch, values)

    def _finish_epoch(self) -> None:
        self._report()
        if self.world.size > 1:  # running statistics differ between the processes
            for buffer in self.task.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        eager = torch.compiler.set_stance("force_eager") if self.settings.compile else nullcontext()
        with self.average.applied(), eager:
            dev, samples = validate(self.task, self.world)
            seconds = round(time.monotonic() - self.started, 1)
            epoch = Epoch(
                self.feeds[MAIN].epoch, self.step, seconds, self.meter.finish_epoch(), dev
            )
            self.history.append(epoch)
            if self.monitor:
                save_weights(self.folder / epoch.weights_file, self.task.model.state_dict())
                self.monitor.epoch(epoch, samples)

    def _save(self) -> None:
        carried = self.world.gather(self.updater.carried)
        if not self.monitor:
            return
        state: dict[str, Any] = {
            "step": self.step,
            "skips_in_a_row": self.skips_in_a_row,
            "seconds": time.monotonic() - self.started,
            "log_bytes": self.monitor.log_bytes,
            "history": [asdict(epoch) for epoch in self.history],
            "epoch_sums": self.meter.epoch_sums,
            "feeds": {name: [feed.epoch, feed.taken] for name, feed in self.feeds.items()},
            "model": self.task.model.state_dict(),
            "average": self.average.averages,
            "optimizers": {name: o.state_dict() for name, o in self.updater.optimizers.items()},
            "carried": carried,
        }
        save_state(self.folder / CHECKPOINT, state)
        # Only now may old weights go: the checkpoint before this one still counted on them.
        kept = last_epochs(self.history, self.settings.keep_last)
        kept += best_epochs(self.history, self.settings.metric, self.settings.keep_best)
        names = {epoch.weights_file for epoch in kept}
        for path in self.folder.glob("epoch-*.safetensors"):
            if path.name not in names:
                path.unlink()

    def _restore(self) -> int:
        """Load the checkpoint, and return how much of the log it vouches for."""
        state = load_state(self.folder / CHECKPOINT)
        self.step, self.skips_in_a_row = state["step"], state["skips_in_a_row"]
        self.started -= state["seconds"]
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.meter.epoch_sums = state["epoch_sums"]
        for name, feed in self.feeds.items():
            feed.seek(*state["feeds"][name])
        self.task.model.load_state_dict(state["model"])
        copy_all(self.average.averages, state["average"])
        for name, optimizer in self.updater.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        if len(state["carried"]) == self.world.size:  # otherwise the rows are shared differently
            self.updater.carried = {
                update: {name: tensor.to(self.world.device) for name, tensor in tensors.items()}
                for update, tensors in state["carried"][self.world.rank].items()
            }
        log.info("Resuming after step %d", self.step)
        return int(state["log_bytes"])
