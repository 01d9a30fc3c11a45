"""The training loop: when to step, validate, save, roll back, pause and finish.

Every process runs it. They decide only on what all of them know, so they never part ways.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from stapes.errors import StapesError, suggest
from stapes.task import Task
from stapes.tensor_files import load_state, load_weights, save_weights
from stapes.training import checkpoints
from stapes.training.checkpoints import Best, copy_to_host
from stapes.training.config import TrainSettings
from stapes.training.control import FILE, Control, ControlDesk
from stapes.training.guard import Guard
from stapes.training.history import Epoch, best_epochs, reason_to_finish, weights_file
from stapes.training.interrupts import Interrupts, Paused
from stapes.training.learner import Learner
from stapes.training.mllog import MlLog
from stapes.training.monitor import Monitor
from stapes.training.observer import Observer
from stapes.training.profiling import Profiler
from stapes.training.runs import CHECKPOINT
from stapes.training.world import World

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        world: World,
        folder: Path,
        interrupts: Interrupts | None = None,
    ) -> None:
        if settings.metric not in task.metrics:
            advice = suggest(settings.metric, task.metrics)
            raise StapesError(
                f"train.metric cannot be '{settings.metric}' for this model. {advice}"
            )
        self.task, self.world, self.folder = task, world, folder
        self.learner, self.interrupts = Learner(task, settings, world), interrupts or Interrupts()
        self.recipe_settings, self.control = settings, Control()
        self.guard = Guard()
        self.bests: list[Best] = []  # the last two, since the later may turn out to be ruined
        self.history: list[Epoch] = []
        self.observers: list[Observer] = []
        self.started = self.saved_at = time.monotonic()
        self.beginning: dict[str, Any] = {}  # the state before the first step
        self.saved = (-1, -1)  # the `_position` of the latest checkpoint

    @property
    def settings(self) -> TrainSettings:
        """The recipe's, with the changes from the control file."""
        return self.learner.settings

    def run(
        self,
        facts: Mapping[str, Any] | None = None,
        check_size: Callable[[int, int], None] | None = None,
    ) -> list[Epoch]:
        """Train from the folder's checkpoint, if it has one, to the end or until `Paused`.

        `facts` about the data go into MLPerf's log. Before a new run's first step, `check_size` is
        given the steps in an epoch and the number of processes, and may refuse them.
        """
        resumed = self._restore()
        if check_size and not resumed:
            check_size(self.learner.schedule.steps_per_epoch, self.world.size)
        made_again: set[Path] = set()
        while True:
            try:
                with self._observed(facts or {}):
                    self._train(resumed)
                return self.history
            except checkpoints.Lost as lost:
                if lost.file in made_again:
                    raise StapesError(
                        f"{lost.file}: was written again, and is damaged again. Check the disk, "
                        "and run the same command."
                    ) from None
                made_again.add(lost.file)
                log.warning("%s is needed, and is missing or damaged", lost.file)
                resumed = self._restore(before_step=lost.step)

    def _train(self, resumed: bool) -> None:
        if not resumed:
            if self.settings.rehearse:
                self.learner.rehearse()
            self._save(candidate=True)
        desk = ControlDesk(self.folder) if self.world.leads else None
        first_step, first_epoch = self._position
        while True:
            # However little time a job has, it must get somewhere.
            may_time_out = self._position != (first_step, first_epoch)
            pause = self._confer(desk, may_time_out)
            if reason := self._reason_to_finish():
                break
            if 0 < self.settings.job.epochs <= len(self.history) - first_epoch:
                pause = "the job has done its train.job.epochs"
            if pause:
                self._note("pause", {"reason": pause})
                self._save()
                raise Paused(
                    f"{pause}, so training is saved at step {self.learner.step}. "
                    "Run the same command to go on."
                )
            if self._awaits_validation:
                self._validate(may_time_out)
            else:
                self._step()
        self._save(latest=self.saved != self._position)
        self.world.lead(partial(self._prune, finished=True))
        if len(self.history) < self.settings.total_epochs:
            log.info("Finished after %d epochs: %s", len(self.history), reason)
        for observer in self.observers:
            observer.run_ended(self.history)

    @property
    def _position(self) -> tuple[int, int]:
        return self.learner.step, len(self.history)

    @property
    def _awaits_validation(self) -> bool:
        return self.learner.main.exhausted and len(self.history) < self.learner.main.epoch

    @property
    def _metrics(self) -> list[float]:
        return [epoch.dev[self.settings.metric] for epoch in self.history]

    def _reason_to_finish(self) -> str:
        if self._awaits_validation or not self.learner.main.exhausted:
            return ""
        asked = f"{FILE} says finish" if self.control.finish else ""
        return reason_to_finish(self.history, self.settings) or asked

    def _confer(self, desk: ControlDesk | None, may_time_out: bool) -> str:
        """Share what only some processes know. Returns a reason to pause, if any has one."""

        def news() -> tuple[str, Control | None, bool]:
            reason = self.interrupts.reason_to_pause(may_time_out)
            minutes = self.settings.checkpoint.every_minutes
            overdue = 0 < 60 * minutes < time.monotonic() - self.saved_at
            return reason, desk.at(self.learner.step) if desk else None, overdue

        reasons, (control, *_), (overdue, *_) = zip(*self.world.each(news), strict=True)
        if overdue or control.checkpoint != self.control.checkpoint:
            self._save(latest=self.saved != self._position)
        if control != self.control:
            if control.changes != self.control.changes:
                log.info("From step %d: %s", self.learner.step + 1, control.changes or "the recipe")
                self._note("control", control.changes)
            self.control = control
            self.learner.adopt(control.applied_to(self.recipe_settings))
        return f"{self.folder / FILE} says stop" if control.stop else str(max(reasons))

    def _step(self) -> None:
        learner, settings = self.learner, self.settings
        for observer in self.observers:
            if learner.main.exhausted or not learner.step:
                observer.epoch_begins(len(self.history) + 1)
            observer.step_begins(learner.step + 1)
        results = learner.take_step(self._metrics)
        for observer in self.observers:
            observer.step_ended(learner.step, learner.main.epochs_done)

        self.guard.count_skips(learner.step, results, settings.faults)
        if not all(result.applied for result in results):
            self._note("skip", {"in_a_row": self.guard.skips_in_a_row})
        if self.guard.has_exploded(learner.step, results, settings.faults):
            self._roll_back()
        if learner.main.exhausted or learner.step % settings.log.every_steps == 0:
            values = learner.meter.window.take() | {"lr": learner.lr}
            if scales := [scale.value for scale in learner.updater.scales.values()]:
                values["loss_scale"] = min(scales)
            for observer in self.observers:
                observer.measured(learner.step, learner.main.epoch, values)
        self._save(
            latest=_is_due(learner.step, settings.checkpoint.every_steps),
            candidate=_is_due(learner.step, settings.faults.snapshot_steps),
        )

    def _validate(self, may_time_out: bool) -> None:
        learner, number = self.learner, self.learner.main.epoch
        for observer in self.observers:
            observer.validation_begins(number)
        keep = partial(save_weights, self.folder / weights_file(number))
        interrupted = partial(self.interrupts.reason_to_pause, may_time_out)
        if not (outcome := learner.validate(interrupted, keep)):
            return
        seconds = round(time.monotonic() - self.started, 1)
        epoch = Epoch(number, learner.step, seconds, learner.meter.epoch.take(), outcome[0])
        self.history.append(epoch)
        for observer in self.observers:
            observer.epoch_ended(epoch, outcome[1])
        if _is_due(number, self.settings.log.picture_epochs):
            pictures = self.world.lead(learner.pictures)
            for observer in self.observers:
                observer.pictured(learner.step, pictures)
        if self.settings.schedule.reload_best and number in learner.schedule.plateaus(
            self._metrics
        ):
            [best] = best_epochs(self.history, self.settings, 1)
            file = self.folder / best.weights_file
            learner.load_weights(checkpoints.read_back(load_weights, file, best.step, self.world))
            log.info("No progress: going back to the weights of epoch %d", best.epoch)
            self._note("reload", {"from_epoch": best.epoch})
        self._save(latest=_is_due(number, self.settings.checkpoint.every_epochs), candidate=True)

    def _roll_back(self) -> None:
        if self.guard.explosions_in_a_row > 1 and len(self.bests) > 1:
            self.bests.pop()  # it was taken just after the update that did the damage
        best = self.bests[-1]
        state = checkpoints.read_back(load_state, self.folder / best.file, best.step, self.world)
        self.learner.roll_back(state)
        self.guard.rolling = state["guard"]["rolling"]
        log.warning("Going on from the weights of step %d", best.step)
        self._note("rollback", {"to_step": best.step})

    def _save(self, latest: bool = True, candidate: bool = False) -> None:
        """As the `latest` checkpoint, and if it is a `candidate`, perhaps as the best.

        Only moments that the run's key fixes are candidates, since rollbacks shape the weights.
        """
        names = [CHECKPOINT] * latest
        if candidate and not self.guard.explosions_in_a_row:
            this = Best(self.learner.step, self.learner.main.epoch, self.guard.rolling_loss)
            if not self.bests or self.bests[-1].yields_to(this, self.settings.best_from_epoch):
                self.bests = [*self.bests[-1:], this]
                names.insert(0, this.file)
        if not names:
            return
        state = self._state()

        def write() -> None:
            checkpoints.save_checkpoint(self.folder, state, names)
            if latest:
                self._prune()

        self.world.lead(write)
        if latest:
            self.saved, self.saved_at = self._position, time.monotonic()

    def _prune(self, finished: bool = False) -> None:
        checkpoints.prune(self.folder, self.history, self.bests, self.settings, finished)

    def _state(self) -> dict[str, Any]:
        return self.learner.state_dict() | {
            "seconds": time.monotonic() - self.started,
            "setup": self.setup,
            "history": [asdict(epoch) for epoch in self.history],
            "guard": asdict(self.guard),
            "bests": [asdict(best) for best in self.bests],
        }

    def _restore(self, before_step: int | None = None) -> bool:
        """Take the latest whole state, or that before a step. False if that is the beginning."""
        saved = checkpoints.load_checkpoint(self.folder, self.world, before_step)
        if before_step is None:
            # On the host: a run that loses every checkpoint starts again from this.
            self.beginning = copy_to_host(self._state() | {"average": []})
            if not saved:
                return False
        state = saved or copy_to_host(self.beginning) | {"average": self.learner.average.live}
        self.control = Control()  # the journal brings its changes back at their steps
        self.learner.adopt(self.recipe_settings)
        self.learner.load_state_dict(state)
        self.started = time.monotonic() - state["seconds"]
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.guard, self.bests = Guard(**state["guard"]), [Best(**best) for best in state["bests"]]
        self.saved = self._position
        if not saved:
            return False
        log.info("Resuming after step %d", self.learner.step)
        if state["setup"] != self.setup:
            log.warning(
                "It ran on %s, and now on %s. The batches stay the same, but the weights will "
                "differ from an uninterrupted run's.",
                *(state["setup"], self.setup),
            )
        return True

    @property
    def setup(self) -> str:
        return f"{self.world.describe()}, {self.learner.updater.precision}"

    @contextmanager
    def _observed(self, facts: Mapping[str, Any]) -> Iterator[None]:
        folder, settings, learner = self.folder, self.settings, self.learner
        if self.world.leads:
            self.observers = [Monitor(folder, settings, self.task.model, learner.step)]
            if settings.log.profile_from_step:
                self.observers.append(Profiler(folder, settings.log))
            if settings.log.mllog:
                schedule = learner.schedule
                sizes = {
                    "global_batch_size": round(schedule.examples_per_step),
                    "train_samples": round(schedule.examples_per_step * schedule.steps_per_epoch),
                    "eval_samples": sum(map(len, self.task.dev.plan(0, 0))),
                }
                self.observers.append(
                    MlLog(folder, settings, {**sizes, **self.task.facts(), **facts})
                )
        with ExitStack() as stack:
            for close in (learner.close, *(observer.close for observer in self.observers)):
                stack.callback(close)
            yield

    def _note(self, kind: str, details: Mapping[str, Any]) -> None:
        for observer in self.observers:
            observer.happened(self.learner.step, self.learner.main.epoch, kind, details)


def _is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0
