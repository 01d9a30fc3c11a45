"""Learning-rate schedules.

The learning rate is a pure function of the position in the run and of the plateaus so far.
"""

import math
from dataclasses import dataclass, replace

from stapes.config.spans import RunLength, split_span
from stapes.training.config import TrainSettings


@dataclass(frozen=True)
class Plateau:
    """What a `plateau` schedule remembers of the validations so far.

    Attributes:
        best: The `train.metric` to beat.
        since_best: The validations since then that count towards `patience`.
        since_decay: The validations since the latest decay.
        decays: How often the rate has decayed.
        steered_best: The `plateau_best` of `control.yaml` that was last taken as `best`.
    """

    best: float = math.inf
    since_best: int = 0
    since_decay: float = math.inf
    decays: int = 0
    steered_best: float | None = None

    def steered(self, best: float | None) -> "Plateau":
        """The state once `control.yaml` says this. Each value replaces `best` only once."""
        if best == self.steered_best:
            return self
        return replace(self, best=self.best if best is None else best, steered_best=best)


@dataclass(frozen=True)
class Position:
    """Where a step lies in its run.

    Attributes:
        step: The step's number, from 1.
        epoch: The epoch's number, from 1.
        epochs: The epochs done at the middle of the step. Taking the middle keeps both the first
            and the last learning rate above zero.
    """

    step: int
    epoch: int
    epochs: float


@dataclass(frozen=True)
class Schedule:
    """The learning rate at each step of a run.

    Attributes:
        settings: The `train` section of the recipe.
        steps_per_epoch: The steps in the first epoch, which convert between steps and epochs.
        examples_per_step: The mean global batch size, for `train.reference_batch`.
    """

    settings: TrainSettings
    steps_per_epoch: int
    examples_per_step: float

    @property
    def run_length(self) -> RunLength:
        """The length of the run, without its extra epochs."""
        epochs = self.settings.max_steps / self.steps_per_epoch or self.settings.max_epochs
        return RunLength(epochs, self.steps_per_epoch)

    def rate(self, position: Position, decays: int = 0) -> float:
        """The learning rate at a position, after that many decays of a `plateau` schedule."""
        train, sgd = self.settings, self.settings.sgd
        if train.max_steps:  # epochs differ in their numbers of steps, so go by the steps alone
            position = replace(position, epochs=(position.step - 0.5) / self.steps_per_epoch)
        peak = train.lr
        if train.reference_batch:
            peak *= math.sqrt(self.examples_per_step / train.reference_batch)
        if train.extra.epochs and position.epoch > train.max_epochs:
            peak *= train.extra.lr_factor
        if 0 < sgd.from_epoch <= position.epoch:
            return peak * sgd.lr_factor * sgd.decay ** (position.epoch - sgd.from_epoch)

        schedule = train.schedule
        if schedule.name == "noam":
            peak /= math.sqrt(schedule.width * self._steps(schedule.warmup))
        if (warmed_up := self._warmed_up(position)) < 1:
            rate = schedule.start_lr + (peak - schedule.start_lr) * warmed_up
            return rate * self._eden_factor(position) if schedule.name == "eden" else rate
        return max(self._decayed(peak, position, decays), min(schedule.min_lr, peak))

    def _decayed(self, peak: float, position: Position, decays: int) -> float:
        schedule, end = self.settings.schedule, self.run_length.epochs
        start = sum(map(self._epochs, schedule.before_decay))
        start_step = sum(map(self._steps, schedule.before_decay))
        extra = self.settings.extra.epochs
        if schedule.has_end and extra and position.epoch > end:  # the extra epochs decay again
            start, end = end, end + extra
        epochs_done = position.epochs
        progress = (epochs_done - start) / (end - start) if start < epochs_done < end else 0.0
        above_floor = peak - schedule.min_lr
        match schedule.name:
            case "polynomial":
                return peak * (1 - progress) ** schedule.power
            case "cosine":
                return schedule.min_lr + above_floor * (1 + math.cos(math.pi * progress)) / 2
            case "exponential":
                epochs = position.epoch - math.floor(round(start, 6)) if epochs_done > start else 0
                return peak * schedule.factor ** max(epochs, 0)
            case "inverse_sqrt" | "noam":
                return peak * min(1, math.sqrt(start_step / position.step))
            case "settling":
                time = max(0, position.step - start_step) / self._steps(schedule.time_constant)
                return schedule.min_lr + above_floor * math.exp(-time)
            case "plateau":
                return peak * schedule.factor**decays
            case "eden":
                return peak * self._eden_factor(position)

    def _eden_factor(self, position: Position) -> float:
        """Eden's decay (Yao et al., 2024), which multiplies the warm-up too."""
        schedule = self.settings.schedule
        by_steps = 1 + (position.step / self._steps(schedule.lr_batches)) ** 2
        by_epochs = 1 + (position.epochs / self._epochs(schedule.lr_epochs)) ** 2
        return (by_steps * by_epochs) ** -0.25

    def after_validation(self, plateau: Plateau, epochs_done: float, score: float) -> Plateau:
        """The next state, after a validation with this `train.metric`."""
        schedule = self.settings.schedule
        unit = abs(plateau.best) if schedule.threshold_mode == "relative" else 1
        margin = schedule.threshold * unit if math.isfinite(plateau.best) else 0
        if score < plateau.best - margin:
            plateau = replace(plateau, best=score, since_best=0)
        else:
            plateau = replace(plateau, since_best=plateau.since_best + 1)
        plateau = replace(plateau, since_decay=plateau.since_decay + 1)
        start = sum(map(self._epochs, schedule.before_decay))
        may_decay = schedule.name == "plateau" and round(epochs_done, 6) >= round(start, 6)
        if not may_decay or plateau.since_decay <= schedule.cooldown:
            return replace(plateau, since_best=0)
        if plateau.since_best > schedule.patience:
            return replace(plateau, since_best=0, since_decay=0, decays=plateau.decays + 1)
        return plateau

    def _warmed_up(self, position: Position) -> float:
        """The fraction of the warm-up that has passed. It is 0 during the delay."""
        schedule = self.settings.schedule
        if split_span(schedule.warmup)[1] == "steps":
            now, measure = float(position.step), self._steps
        else:
            now, measure = position.epochs, self._epochs
        elapsed, length = now - measure(schedule.delay), measure(schedule.warmup)
        if elapsed <= 0:
            return 0
        return elapsed / length if length else 1

    def _epochs(self, span: float | str) -> float:
        amount, unit = split_span(span)
        if unit == "steps":
            return amount / self.steps_per_epoch
        return amount * self.run_length.epochs if unit == "run" else amount

    def _steps(self, span: float | str) -> float:
        return self.run_length.steps_in(span)
