"""Learning-rate schedules: functions of the position and the dev history, with no state to save."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stapes.spans import RunLength, split_span
from stapes.training.config import TrainSettings
from stapes.training.optim.config import ScheduleSettings


@dataclass(frozen=True)
class Position:
    """Where a step lies in its run."""

    step: int  # from 1
    epoch: int  # from 1
    epochs: float  # done at its midpoint, so that neither the first nor the last rate is zero


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    steps_per_epoch: int  # the first epoch's; it converts a length from one unit to the other
    examples_per_step: float

    @property
    def run_length(self) -> RunLength:
        return RunLength(self.settings.max_epochs, self.steps_per_epoch)

    def rate(self, at: Position, metrics: Sequence[float]) -> float:
        """`metrics` holds `train.metric` for each finished epoch."""
        train, switch = self.settings, self.settings.sgd
        peak = train.lr
        if train.reference_batch:
            peak *= math.sqrt(self.examples_per_step / train.reference_batch)
        if at.epoch > train.max_epochs:
            peak *= train.extra.lr_factor
        if 0 < switch.from_epoch <= at.epoch:
            return peak * switch.lr_factor * switch.decay ** (at.epoch - switch.from_epoch)

        shape = train.schedule
        if shape.name == "noam":
            peak /= math.sqrt(shape.width * self._steps(shape.warmup))
        if (warm := self._share(shape.warmup, at)) < 1:
            return shape.start_lr + (peak - shape.start_lr) * warm
        return max(self._decayed(peak, at, metrics), min(shape.min_lr, peak))

    def _decayed(self, peak: float, at: Position, metrics: Sequence[float]) -> float:
        shape, end = self.settings.schedule, self.settings.max_epochs
        start = self._epochs(shape.warmup) + self._epochs(shape.hold)
        start_step = self._steps(shape.warmup) + self._steps(shape.hold)
        if shape.has_end and at.epoch > end:  # it is spent, so the extra epochs repeat it
            start, end = end, end + self.settings.extra.epochs
        done = (at.epochs - start) / (end - start) if start < at.epochs < end else 0.0
        above_floor = peak - shape.min_lr
        match shape.name:
            case "polynomial":
                return peak * (1 - done) ** shape.power
            case "cosine":
                return shape.min_lr + above_floor * (1 + math.cos(math.pi * done)) / 2
            case "exponential":
                decays = at.epoch - math.floor(round(start, 6)) if at.epochs > start else 0
                return peak * shape.factor**decays
            case "inverse_sqrt" | "noam":
                return peak * min(1, math.sqrt(start_step / at.step))
            case "settling":
                time = max(0, at.step - start_step) / self._steps(shape.time_constant)
                return shape.min_lr + above_floor * math.exp(-time)
            case "plateau":
                return peak * shape.factor ** len(self.plateaus(metrics))

    def plateaus(self, metrics: Sequence[float]) -> list[int]:
        """The epochs after which a `plateau` schedule decays."""
        shape = self.settings.schedule
        start = round(self._epochs(shape.warmup) + self._epochs(shape.hold), 6)
        return _plateaus(shape, metrics, start) if shape.name == "plateau" else []

    def _share(self, span: float | str, at: Position) -> float:
        """How much of a span that begins with the run has passed."""
        amount, unit = split_span(span)
        if not amount:
            return 1
        return at.step / amount if unit == "steps" else at.epochs / self._epochs(span)

    def _epochs(self, span: float | str) -> float:
        amount, unit = split_span(span)
        if unit == "steps":
            return amount / self.steps_per_epoch
        return amount * self.settings.max_epochs if unit == "run" else amount

    def _steps(self, span: float | str) -> float:
        return self.run_length.steps_in(span)


def _plateaus(shape: ScheduleSettings, metrics: Sequence[float], start: float) -> list[int]:
    epochs: list[int] = []
    best, stale = math.inf, 0
    for epoch, metric in enumerate(metrics, 1):
        best, stale = (metric, 0) if metric < best else (best, stale + 1)
        if epoch < start or (epochs and epoch <= epochs[-1] + shape.cooldown):
            stale = 0
        if stale > shape.patience:
            epochs.append(epoch)
            stale = 0
    return epochs
