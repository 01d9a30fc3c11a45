"""A model under training, one step at a time.

Everything random is seeded by its position in the run, so the state holds counters and no
generators, and a resumed run takes the very steps that an uninterrupted one would. On a GPU the
two still differ by rounding, as some kernels add in no fixed order.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stapes.digests import digest
from stapes.task import MAIN, Context, Picture, Task
from stapes.training.config import TrainSettings
from stapes.training.feed import Feed
from stapes.training.meter import Meter
from stapes.training.modules import enter_training
from stapes.training.optim.ema import MovingAverage, copy_all
from stapes.training.optim.schedule import Position, Schedule
from stapes.training.updater import Result, Updater
from stapes.training.validation import in_pieces, validate
from stapes.training.world import World

PICTURED = 3


class Learner:
    def __init__(self, task: Task, settings: TrainSettings, world: World) -> None:
        self.task, self.settings, self.world = task, settings, world
        task.to(world.device)
        enter_training(task.model, settings.freeze)
        if settings.compile:
            for module in task.compilable():
                module.compile(dynamic=True)
        self.updater = Updater(task, settings, world)
        self.average = MovingAverage(task.model, settings.ema)
        self.feeds = {name: Feed(stream, settings, world) for name, stream in task.streams.items()}
        self.main = self.feeds[MAIN]
        steps = self.main.count_steps()
        self.schedule = Schedule(settings, steps, sum(map(len, self.main.plan)) / steps)
        self.meter = Meter()
        self.step, self.lr = 0, 0.0

    def adopt(self, settings: TrainSettings) -> None:
        """Change the rate or the clipping."""
        self.settings, self.schedule = settings, replace(self.schedule, settings=settings)

    def take_step(self, metrics: Sequence[float] = ()) -> list[Result]:
        """`metrics` holds `train.metric` for each finished epoch."""
        started, before = time.perf_counter(), self.main.epochs_done
        at = self._context(self.step, self.main.epoch + self.main.exhausted)
        updates = self.task.updates(at)
        streams = dict.fromkeys([MAIN, *(update.stream for update in updates)])
        inputs = {name: self.feeds[name].take() for name in streams}
        waited = time.perf_counter() - started

        midpoint = (before + self.main.epochs_done) / 2
        self.lr = self.schedule.rate(Position(self.step + 1, at.epoch, midpoint), metrics)
        self._seed_step()
        results = [
            self.updater.run(update, inputs[update.stream], at, self.lr, self.settings)
            for update in updates
        ]
        self.step += 1
        self.average.update(self.step)
        self.meter.add_step(results, inputs[MAIN].counts, time.perf_counter() - started, waited)
        return results

    def rehearse(self) -> None:
        """Differentiate the batch that is largest by each measure, to meet a lack of memory now."""
        run = self.schedule.run_length
        ends = self._context(run.epochs * run.steps_per_epoch - 1, run.epochs), self._context(0, 1)
        updates = {update.name: (update, at) for at in ends for update in self.task.updates(at)}
        for update, at in updates.values():
            feed = self.feeds[update.stream]
            sizes = [feed.stream.measure(rows) for rows in feed.plan]
            largest = {max(range(len(sizes)), key=lambda i: sizes[i][unit]) for unit in sizes[0]}
            for index in sorted(largest):
                self.updater.rehearse(update, feed.peek(feed.plan[index]), at)
        self.task.model.eval()
        with self._eager():
            longest = self.task.dev.plan(0, 0)[0]
            self.world.each(lambda: in_pieces(self.task, longest, self.world.device))
        enter_training(self.task.model, self.settings.freeze)

    def validate(
        self, interrupted: Callable[[], object], keep: Callable[[Mapping[str, Tensor]], None]
    ) -> tuple[dict[str, float], list[str]] | None:
        """Measure the averaged weights, and have the leading process `keep` them."""
        with self.average.applied(), self._eager():
            if self.world.size > 1:  # running statistics differ between the processes
                for buffer in self.updater.statistics:
                    torch.distributed.broadcast(buffer, 0)
            self._seed_step()
            if outcome := validate(self.task, self.world, interrupted):
                self.world.lead(lambda: keep(self.task.model.state_dict()))
        enter_training(self.task.model, self.settings.freeze)
        return outcome

    @torch.no_grad()
    def pictures(self) -> Mapping[str, Picture]:
        """Of a few dev examples of middling length. One process may call this alone."""
        plan = self.task.dev.plan(0, 0)
        batch = self.task.dev.load(plan[len(plan) // 2][:PICTURED])
        self.task.model.eval()
        with self.average.applied(), self._eager():
            pictures = self.task.pictures(batch.to(self.world.device))
        enter_training(self.task.model, self.settings.freeze)
        return pictures

    def _context(self, step: int, epoch: int) -> Context:
        return Context(step, epoch, {}, run=self.schedule.run_length)

    def _eager(self) -> Any:
        return torch.compiler.set_stance("force_eager") if self.settings.compile else nullcontext()

    def _seed_step(self) -> None:
        seed = int(digest(self.settings.seed, self.step, self.world.rank), 16)
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        """Every process must call this together."""
        return {
            "step": self.step,
            "lr": self.lr,
            "feeds": {name: [feed.epoch, feed.taken] for name, feed in self.feeds.items()},
            "meter": self.meter.state_dict(),
            "model": self.task.model.state_dict(),
            "average": self.average.averages,
            "updater": self.updater.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.step, self.lr = state["step"], state["lr"]
        for name, feed in self.feeds.items():
            feed.seek(*state["feeds"][name])
        self.meter.load_state_dict(state["meter"])
        self._load_learnt(state)

    def roll_back(self, state: Mapping[str, Any]) -> None:
        """Take an earlier state's weights and moments, and go on from the present batch."""
        self._load_learnt(state)
        self.updater.carried = {}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.task.model.load_state_dict(weights)
        copy_all(self.average.averages, self.average.live)

    def _load_learnt(self, state: Mapping[str, Any]) -> None:
        self.task.model.load_state_dict(state["model"])
        copy_all(self.average.averages, state["average"])
        self.updater.load_state_dict(state["updater"])

    def close(self) -> None:
        for feed in self.feeds.values():
            feed.close()
