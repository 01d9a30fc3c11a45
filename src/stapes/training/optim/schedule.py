"""Learning-rate schedules.

The learning rate is a pure function of the position in the run and of the dev metrics so far, so a
checkpoint needs no scheduler state.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from stapes.config.spans import RunLength, split_span
from stapes.training.config import TrainSettings
from stapes.training.optim.config import ScheduleSettings

# The value of `train.metric` at each validation so far, by the number of epochs done at that point.
Scores = Mapping[float, float]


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

    def rate(self, position: Position, metrics: Scores) -> float:
        """The learning rate at a position, given the dev scores so far."""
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
        if (warmed_up := self._fraction_passed(schedule.warmup, position)) < 1:
            rate = schedule.start_lr + (peak - schedule.start_lr) * warmed_up
            return rate * self._eden_factor(position) if schedule.name == "eden" else rate
        return max(self._decayed(peak, position, metrics), min(schedule.min_lr, peak))

    def _decayed(self, peak: float, position: Position, metrics: Scores) -> float:
        schedule, end = self.settings.schedule, self.run_length.epochs
        start = self._epochs(schedule.warmup) + self._epochs(schedule.hold)
        start_step = self._steps(schedule.warmup) + self._steps(schedule.hold)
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
                decays = position.epoch - math.floor(round(start, 6)) if epochs_done > start else 0
                return peak * schedule.factor ** max(decays, 0)
            case "inverse_sqrt" | "noam":
                return peak * min(1, math.sqrt(start_step / position.step))
            case "settling":
                time = max(0, position.step - start_step) / self._steps(schedule.time_constant)
                return schedule.min_lr + above_floor * math.exp(-time)
            case "plateau":
                return peak * schedule.factor ** len(self.plateaus(metrics))
            case "eden":
                return peak * self._eden_factor(position)

    def _eden_factor(self, position: Position) -> float:
        """Eden's decay (Yao et al., 2024), which multiplies the warm-up too."""
        schedule = self.settings.schedule
        by_steps = 1 + (position.step / self._steps(schedule.lr_batches)) ** 2
        by_epochs = 1 + (position.epochs / self._epochs(schedule.lr_epochs)) ** 2
        return (by_steps * by_epochs) ** -0.25

    def plateaus(self, metrics: Scores) -> list[int]:
        """The validations, numbered from 1, after which a `plateau` schedule decays."""
        schedule = self.settings.schedule
        start = round(self._epochs(schedule.warmup) + self._epochs(schedule.hold), 6)
        return _plateaus(schedule, metrics, start) if schedule.name == "plateau" else []

    def _fraction_passed(self, span: float | str, position: Position) -> float:
        """The fraction that has passed of a span that starts with the run, such as the warm-up."""
        amount, unit = split_span(span)
        if not amount:
            return 1
        return position.step / amount if unit == "steps" else position.epochs / self._epochs(span)

    def _epochs(self, span: float | str) -> float:
        amount, unit = split_span(span)
        if unit == "steps":
            return amount / self.steps_per_epoch
        return amount * self.run_length.epochs if unit == "run" else amount

    def _steps(self, span: float | str) -> float:
        return self.run_length.steps_in(span)


def _plateaus(schedule: ScheduleSettings, metrics: Scores, start: float) -> list[int]:
    decays: list[int] = []
    best, since_best = math.inf, 0
    for number, (epochs_done, metric) in enumerate(metrics.items(), 1):
        best, since_best = (metric, 0) if metric < best else (best, since_best + 1)
        if round(epochs_done, 6) < start or (decays and number <= decays[-1] + schedule.cooldown):
            since_best = 0
        if since_best > schedule.patience:
            decays.append(number)
            since_best = 0
    return decays
