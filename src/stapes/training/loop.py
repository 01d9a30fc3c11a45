"""The training loop: when to step, validate, save, roll back, pause and finish.

Every rank runs the loop. Each decision rests only on information that all ranks have, so they all
take the same branch and none is left waiting in a collective operation.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stapes.config.spans import Progress
from stapes.errors import StapesError, some_of, suggest
from stapes.io.console import HEADLINE
from stapes.io.machine import release_free_memory
from stapes.io.tensor_files import load_weights, save_weights
from stapes.task import Task
from stapes.training import checkpoints
from stapes.training.agenda import Agenda
from stapes.training.branching import branch, with_carried_rate
from stapes.training.budget import measure_costs, steps_within
from stapes.training.checkpoints import BestCheckpoint, Checkpoint
from stapes.training.config import TrainSettings
from stapes.training.control import Control, ControlReader, Moment
from stapes.training.distributed.world import World
from stapes.training.dry_run import dry_run
from stapes.training.guard import LossGuard
from stapes.training.history import (
    ValidationPoint,
    best_points,
    reason_to_stop_early,
    weights_file,
)
from stapes.training.interrupts import BY_COMMAND, BY_CONTROL_FILE, Interrupts, Paused
from stapes.training.learner import Learner
from stapes.training.reporter import Reporter
from stapes.training.run_folder import CHECKPOINT, CONTROL_FILE, PAUSE, kept_checkpoint
from stapes.training.status import Status
from stapes.training.validation import term_means
from stapes.training.weights import Start

log = logging.getLogger(__name__)

# The workers' allocator keeps freed memory, to spare each step its page faults. But batches of ever
# new sizes fragment the heap, which would grow by gigabytes. So this often, its gaps are released.
RELEASE_SECONDS = 15


class _RankStatus(NamedTuple):
    """What one rank tells the others between two steps."""

    pause_reason: str
    control: Control  # only rank 0 reads the control file
    checkpoint_overdue: bool


class Trainer:
    """Trains a task, and keeps its checkpoints and logs in a run folder.

    Args:
        task: The model, with its data and its losses.
        settings: The `train` section of the recipe.
        world: This process's place among the ranks.
        folder: The run folder, which must exist. Training resumes from its checkpoint, if any.
        interrupts: The signals and the deadline at which to save and pause.
        start: Which of the model's weights are pretrained, if any are.
        status: On rank 0, the job's status, which gets the run's progress.

    Raises:
        StapesError: If `settings.metric` is not one of the task's metrics.
    """

    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        world: World,
        folder: Path,
        interrupts: Interrupts | None = None,
        start: Start | None = None,
        status: Status | None = None,
    ) -> None:
        self.task, self.world, self.folder = task, world, folder
        self.branch = start.branch if start else None
        if self.branch:
            settings = with_carried_rate(settings, self.branch)
        self.learner = Learner(task, settings, world, start)
        if settings.metric not in task.metrics:
            known = [*task.metrics, *term_means(self.learner.validate_first_batch())]
            if settings.metric not in known:
                advice = suggest(settings.metric, known)
                raise StapesError(
                    f"train.metric cannot be '{settings.metric}' for this model. {advice}"
                )
        self.reporter = Reporter(self.learner, folder, status)
        self.interrupts = interrupts or Interrupts()
        self.recipe_settings, self.control = settings, Control()
        self.guard = LossGuard()
        # The last two are kept, because the later one may hold weights that have already diverged.
        self.bests: list[BestCheckpoint] = []
        self.history: list[ValidationPoint] = []
        self.start_time = self.last_save_time = self.last_release_time = time.monotonic()
        self.saved_position = (-1, -1)  # the `_position` of the latest checkpoint

    @property
    def settings(self) -> TrainSettings:
        """The settings in force: those of the recipe, with the changes from `control.yaml`."""
        return self.learner.settings

    @property
    def setup(self) -> str:
        """The hardware and the precision, such as `2 × NVIDIA H100, bf16`."""
        return f"{self.world.describe()}, {self.learner.updater.precision}"

    def steps_until(self, deadline: float) -> int:
        """How many steps a new run can take by a time on `time.monotonic`'s clock.

        It takes trial steps to find that out, which leave no trace. All ranks must call it.
        """

        def save() -> None:
            checkpoint = self._checkpoint()
            if self.world.is_rank0:
                with tempfile.TemporaryDirectory(".partial", ".trial", self.folder) as scratch:
                    checkpoint.save(Path(scratch), [CHECKPOINT])

        initial = self._checkpoint().copy_to_host()
        with closing(self.learner):  # after an error, the loader's workers would block the exit
            costs = measure_costs(self.learner, save, deadline - time.monotonic())
        self._load(initial)
        seconds = self.world.run_on_rank0(lambda: deadline - time.monotonic())
        return steps_within(seconds, costs, self.settings, self.learner.schedule.steps_per_epoch)

    def set_length(self, steps: int) -> None:
        """Before `run`, give the run the number of steps that `train.minutes` came to."""
        self.learner.set_length(steps)
        self.recipe_settings = self.settings

    def run(
        self,
        facts: Mapping[str, object] | None = None,
        check_size: Callable[[int, int], None] | None = None,
    ) -> list[ValidationPoint]:
        """Train to the end, resuming from the folder's checkpoint if it has one.

        Args:
            facts: More entries for the head of the MLPerf log, such as the data's settings.
            check_size: Called before the first step of a new run, with the number of steps in an
                epoch and the world size. It may raise an error to refuse the run.

        Returns:
            The record of every validation, including those of earlier jobs.

        Raises:
            Paused: If a signal, a limit of the job or `control.yaml` ended training early. The run
                is saved, and can be resumed.
        """
        initial = self._initial_checkpoint()
        resumed = self._resume()
        if check_size and not resumed:
            check_size(self.learner.schedule.steps_per_epoch, self.world.size)
        self.reporter.introduce()
        rewritten: set[Path] = set()
        while True:
            if self.branch and not resumed:
                self.history = branch(self.learner, self.branch)
            try:
                with closing(self.learner), self.reporter.opened(facts or {}):
                    self._train(resumed)
                return self.history
            except checkpoints.LostFile as lost:
                if lost.file in rewritten:
                    raise StapesError(
                        f"{lost.file}: was written again, and is damaged again. Check the disk, "
                        "and run the same command."
                    ) from None
                rewritten.add(lost.file)
                log.warning("%s is needed, and is missing or damaged", lost.file)
                resumed = self._resume(before_step=lost.step)
                if not resumed:
                    self._restart(initial)

    def _train(self, resumed: bool) -> None:
        if not resumed:
            if self.settings.rehearse:
                dry_run(self.learner)
            self._save(candidate=True)
            if 0 in self.settings.checkpoint.keep_epochs:
                self._keep(f"step-{self.learner.step}")
        check = partial(Control.check, settings=self.recipe_settings, learner=self.learner)
        control_reader = ControlReader(self.folder, check) if self.world.is_rank0 else None
        first_position, first_epoch = self._position, self._agenda.epochs_finished
        while True:
            # However short its time limit, a job takes at least one step or validation.
            may_time_out = self._position != first_position
            pause_reason = self._synchronise(control_reader, may_time_out)
            if self._agenda.is_finished:
                break
            if 0 < self.settings.job.epochs <= self._agenda.epochs_finished - first_epoch:
                pause_reason = "the job has done its train.job.epochs"
            if pause_reason:
                reason = pause_reason.replace(str(self.folder / CONTROL_FILE), CONTROL_FILE)
                self.reporter.event("pause", {"reason": reason})  # the log is shared, so no path
                self._save()
                raise Paused(
                    f"{pause_reason}, so training is saved at step {self.learner.step}. "
                    "Run the same command to go on."
                )
            if self._agenda.awaits_validation:
                self._validate(may_time_out)
            else:
                self._step()
        self._save(latest=self.saved_position != self._position)
        self.world.run_on_rank0(partial(self._prune, finished=True))
        if not self.learner.has_reached_its_length:
            reason = reason_to_stop_early(self.history, self.settings)
            epochs = self.history[-1].epochs_done
            reason = reason or f"{CONTROL_FILE} says finish"
            log.info("Finished after %s epochs: %s", epochs, reason, extra=HEADLINE)
        for callback in self.reporter.callbacks:
            callback.on_train_end(self.history)

    @property
    def _position(self) -> tuple[int, int]:
        """The number of steps taken, and the number of validations."""
        return self.learner.step, len(self.history)

    @property
    def _agenda(self) -> Agenda:
        return Agenda(self.learner, self.history, self.control.finish)

    def _synchronise(self, control_reader: ControlReader | None, may_time_out: bool) -> str:
        """Share signals, clocks and the control file among the ranks, and act on them.

        Returns a reason to pause if any rank has one, and otherwise "".
        """

        def local_status() -> _RankStatus:
            reason = self.interrupts.reason_to_pause(may_time_out)
            minutes = self.settings.checkpoint.every_minutes
            overdue = 0 < 60 * minutes < time.monotonic() - self.last_save_time
            if not control_reader:
                return _RankStatus(reason, self.control, checkpoint_overdue=False)
            if (self.folder / PAUSE).exists():
                reason = BY_COMMAND
            now = Moment(self.learner.step, self._agenda.is_validated)
            return _RankStatus(reason, control_reader.at(now), overdue)

        statuses = self.world.run_on_all_ranks(local_status, _RankStatus("", self.control, False))
        control, previous = statuses[0].control, self.control
        if statuses[0].checkpoint_overdue or control.checkpoint != previous.checkpoint:
            self._save(latest=self.saved_position != self._position)
        if control.keep and control.keep != previous.keep:
            file = self.folder / kept_checkpoint(control.keep)
            if not self.world.run_on_rank0(file.exists):  # as it does when the run resumes
                self._keep(control.keep)
        if control.changes != previous.changes:
            changes = control.changes or "the recipe"
            log.info("From step %d: %s", self.learner.step + 1, changes, extra=HEADLINE)
            self.reporter.event("control", control.changes)
        if control != previous:
            self._follow(control)
        self.learner.plateau = self.learner.plateau.steered(control.plateau_best)
        if control.stop:
            return f"{self.folder}/{BY_CONTROL_FILE}"
        return max(status.pause_reason for status in statuses)

    def _follow(self, control: Control) -> None:
        self.control, self.learner.steered = control, control.loss
        self.learner.use_settings(control.applied_to(self.recipe_settings))

    def _step(self) -> None:
        learner, loader, settings = self.learner, self.learner.main_loader, self.settings
        if time.monotonic() > self.last_release_time + RELEASE_SECONDS:
            release_free_memory()
            self.last_release_time = time.monotonic()
        for callback in self.reporter.callbacks:
            if loader.exhausted or not learner.step:
                callback.on_epoch_start(self._agenda.epochs_finished + 1)
            callback.on_step_start(learner.step + 1)
        before = learner.progress
        results = learner.take_step()
        for callback in self.reporter.callbacks:
            callback.on_step_end(learner.step, loader.epochs_done)

        self.guard.count_skips(learner.step, results, settings.faults)
        if not all(result.applied for result in results):
            self.reporter.event("skip", {"in_a_row": self.guard.skips_in_a_row})
        if self.guard.has_exploded(learner.step, results, settings.faults, self.world):
            self._roll_back()
        if self._agenda.ends_epoch or learner.step % settings.log.every_steps == 0:
            self.reporter.statistics(self.guard.rolling_loss)
        self.reporter.samples(since=before)
        if self._is_kept(since=before):
            self._keep(f"step-{learner.step}")
        latest = _is_due(learner.step, settings.checkpoint.every_steps)
        if self._agenda.ends_epoch and not self._agenda.awaits_validation:
            self._end_epoch(latest)
        else:
            self._save(latest, candidate=_is_due(learner.step, settings.faults.snapshot_steps))

    def _is_kept(self, since: Progress) -> bool:
        """Whether `train.checkpoint` asks to keep a checkpoint of the latest step."""
        settings, loader = self.settings.checkpoint, self.learner.main_loader
        ends_listed_epoch = self._agenda.ends_epoch and loader.epoch in settings.keep_epochs
        return ends_listed_epoch or self.learner.progress.passed(settings.keep_every, since)

    def _validate(self, may_time_out: bool) -> None:
        learner, loader = self.learner, self.learner.main_loader
        for callback in self.reporter.callbacks:
            callback.on_validation_start(loader.epoch)
        file = weights_file(loader.epoch, None if loader.exhausted else learner.step)
        interrupted = partial(self.interrupts.reason_to_pause, may_time_out)
        started = time.monotonic()
        if not (dev := learner.validate(interrupted, partial(save_weights, self.folder / file))):
            return
        seconds = round(time.monotonic() - self.start_time, 1)
        losses, left = learner.meter.epoch.take(), loader.epoch - loader.epochs_done
        metrics, chosen = dev.metrics, self.settings.metric
        if chosen not in metrics:  # a term of the loss
            metrics |= {chosen: dev.details[chosen]}
        took = round(time.monotonic() - started, 1)
        point = ValidationPoint(
            loader.epoch, learner.step, seconds, losses, metrics, left, dev.details, took
        )
        if not learner.step:  # the end of epoch 0
            point = replace(point, epoch=0, epoch_left=0)
        self.history.append(point)
        for callback in self.reporter.callbacks:
            callback.on_validation_end(point, dev.samples)
        decays = learner.plateau.decays
        learner.note_score(point)
        has_decayed = learner.plateau.decays > decays
        if self.settings.revert_to_best or (has_decayed and self.settings.schedule.reload_best):
            self._reload_best()
        if self._agenda.ends_epoch:
            self._end_epoch()
        else:
            self._save(latest=self.settings.checkpoint.every_epochs > 0)

    def _reload_best(self) -> None:
        """Go back to the weights of the best validation."""
        for best in best_points(self.history, self.settings, 1):
            if best.step < self.learner.step or not self.settings.revert_to_best:
                file = self.folder / best.weights_file
                weights = checkpoints.read_back(load_weights, file, best.step, self.world)
                self.learner.load_weights(weights)
                log.info("No progress: going back to the weights of %s", best.name)
                self.reporter.event("reload", {"from_epoch": best.epochs_done})

    def _end_epoch(self, latest: bool = False) -> None:
        number = self.learner.main_loader.epoch
        for callback in self.reporter.callbacks:
            callback.on_epoch_end(number)
        self._save(latest or _is_due(number, self.settings.checkpoint.every_epochs), candidate=True)

    def _roll_back(self) -> None:
        """After a loss explosion, go back to the best checkpoint's weights and optimizer state."""
        if self.guard.explosions_in_a_row > 1 and len(self.bests) > 1:
            self.bests.pop()  # it was saved just after the update that did the damage
        best = self.bests[-1]
        file = self.folder / best.file
        checkpoint = checkpoints.read_back(Checkpoint.load, file, best.step, self.world)
        self.learner.roll_back(checkpoint.learner)
        self.guard.rolling = checkpoint.guard.rolling
        log.warning("Going on from the weights of step %d", best.step)
        self.reporter.event("rollback", {"to_step": best.step})

    def _save(self, latest: bool = True, candidate: bool = False) -> None:
        """Write a checkpoint under up to two names.

        Args:
            latest: Save it as the checkpoint that the run resumes from.
            candidate: Save it as the best checkpoint too, if its rolling loss is the lowest yet.
                A rollback to it changes the final weights. So pass this only at steps that are
                fixed by the settings that identify the run, and never on a timer or a signal.
        """
        names = []
        if candidate and not self.guard.explosions_in_a_row:
            step, epoch = self.learner.step, self.learner.main_loader.epoch
            current = BestCheckpoint(step, epoch, self.guard.rolling_loss)
            if not self.bests or current.replaces(self.bests[-1], self.settings.best_from_epoch):
                self.bests = [*self.bests[-1:], current]
                names.append(current.file)
        if latest:
            names.append(CHECKPOINT)
        if not names:
            return
        checkpoint = self._checkpoint()

        def write() -> None:
            checkpoint.save(self.folder, names)
            if latest:
                self._prune()

        self.world.run_on_rank0(write)
        if latest:
            self.saved_position, self.last_save_time = self._position, time.monotonic()

    def _keep(self, name: str) -> None:
        """Write a checkpoint that nothing deletes."""
        checkpoint, file = self._checkpoint(), kept_checkpoint(name)
        self.world.run_on_rank0(lambda: checkpoint.save(self.folder, [file]))
        log.info("Keeping %s", self.folder / file)

    def _prune(self, finished: bool = False) -> None:
        checkpoints.prune(self.folder, self.history, self.bests, self.settings, finished)

    def _checkpoint(self) -> Checkpoint:
        """The current state, not copied. All ranks must call this together."""
        return Checkpoint(
            learner=self.learner.state_dict(),
            seconds=time.monotonic() - self.start_time,
            setup=self.setup,
            history=self.history,
            guard=self.guard,
            bests=self.bests,
        )

    def _initial_checkpoint(self) -> Checkpoint:
        """A copy in CPU memory, from which the run restarts if it loses every checkpoint file."""
        checkpoint = self._checkpoint()
        checkpoint.learner["average"] = []  # before the first step, the EMA equals the weights
        return checkpoint.copy_to_host()

    def _resume(self, before_step: int | None = None) -> bool:
        """Load the latest intact checkpoint, or the latest before a step. False if none is left."""
        checkpoint = checkpoints.load_checkpoint(self.folder, self.world, before_step)
        if not checkpoint:
            return False
        self._require_same_model(checkpoint)
        self._load(checkpoint)
        log.info("Resuming after step %d", self.learner.step, extra=HEADLINE)
        if self.world.run_on_rank0(lambda: checkpoint.setup != self.setup):  # nodes may differ
            log.warning(
                "It ran on %s, and now on %s. The batches stay the same, but the weights will "
                "differ from an uninterrupted run's.",
                checkpoint.setup,
                self.setup,
            )
            if self.settings.rehearse and self.settings.micro_batches == "auto":
                dry_run(self.learner)
        return True

    def _require_same_model(self, checkpoint: Checkpoint) -> None:
        """Raise StapesError if the model's code was edited so that the saved weights do not fit."""
        if differing := self.learner.weights.differences(checkpoint.learner["model"]):
            raise StapesError(
                f"{self.folder}: its checkpoint does not fit the model, whose code has changed "
                f"since. They differ in {some_of(differing)}. Undo that edit, or move that folder "
                "away to train afresh."
            )

    def _restart(self, initial: Checkpoint) -> None:
        checkpoint = initial.copy_to_host()  # training would change the original in place
        checkpoint.learner["average"] = self.learner.average.live  # they are loaded first
        self._load(checkpoint)

    def _load(self, checkpoint: Checkpoint) -> None:
        self._follow(Control())  # the journal replays each change at its step
        self.learner.load_state_dict(checkpoint.learner, checkpoint.history)
        self.start_time = time.monotonic() - checkpoint.seconds
        self.history, self.bests = list(checkpoint.history), list(checkpoint.bests)
        self.guard = checkpoint.guard
        self.saved_position = self._position


def _is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0
