"""The record of a run's validations. Checkpoints are chosen from it, never by file times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from stapes.config.spans import Progress
from stapes.training.config import TrainSettings


@dataclass(frozen=True)
class ValidationPoint:
    """The results of one validation: by default, of one finished epoch.

    The validation of a published model before the first step has 0 as its epoch and its step.

    Attributes:
        epoch: The number of the epoch that it ended or interrupted, from 1.
        step: The number of steps taken before it.
        seconds: The training time from the start of the run to its end.
        train: The mean of each training loss term since the previous validation, per token or
            other unit of that term.
        dev: Each metric on the dev set.
        epoch_left: The fraction of the epoch's batches that were still to come.
        details: Further dev metrics, which are only logged: each term of the loss, as `ctc_loss`,
            and those of each set and of the live weights, as `dev-other/wer` and `live/wer`.
        validation_seconds: The time that it took.
        is_inherited: Whether it is of the run that this one branched from. Its score is one to
            beat, but its weights are not at hand.
    """

    epoch: int
    step: int
    seconds: float
    train: dict[str, float]
    dev: dict[str, float]
    epoch_left: float = 0
    details: dict[str, float] = field(default_factory=dict)
    validation_seconds: float = 0
    is_inherited: bool = False

    @property
    def progress(self) -> Progress:
        """How far the run had come."""
        return Progress(self.step, self.epoch - self.epoch_left)

    @property
    def epochs_done(self) -> float:
        """The progress in epochs, for display: an integer at an epoch's end, or such as 2.25."""
        return round(self.epoch - self.epoch_left, 4) if self.epoch_left else self.epoch

    @property
    def name(self) -> str:
        """What messages call it, such as `epoch 3` or `step 500`."""
        return f"step {self.step}" if self.epoch_left else f"epoch {self.epoch}"

    @property
    def main_loss(self) -> float:
        """The first of the training loss terms, such as the transducer's; NaN if there is none."""
        return next(iter(self.train.values()), math.nan)

    @property
    def by_set(self) -> dict[str, dict[str, float]]:
        """The metrics in `details` of each set, and of the live weights, by its name."""
        sets: dict[str, dict[str, float]] = {}
        for key, value in self.details.items():
            name, _, metric = key.rpartition("/")
            if name:
                sets.setdefault(name, {})[metric] = value
        return sets

    @property
    def weights_file(self) -> str:
        """The name of the file that holds the weights that were validated."""
        return weights_file(self.epoch, self.step if self.epoch_left else None)

    def score(self, settings: TrainSettings) -> float:
        """Its `train.metric`, with NaN as the worst possible value."""
        value = self.dev[settings.metric]
        return math.inf if math.isnan(value) else value


def weights_file(epoch: int, step: int | None = None) -> str:
    """The file in a run folder with the weights at an epoch's end, or at a step inside it."""
    inside = "" if step is None else f"-step-{step}"
    return f"epoch-{epoch}{inside}.safetensors"


def starting_point(history: Sequence[ValidationPoint]) -> ValidationPoint | None:
    """The validation of the starting model, if the run has one. It has no weights file."""
    return history[0] if history and not history[0].step else None


def trained_points(history: Sequence[ValidationPoint]) -> list[ValidationPoint]:
    """The validations that came after some of this run's training, and so saved weights."""
    return [point for point in history if point.step and not point.is_inherited]


def last_points(history: Sequence[ValidationPoint], count: int) -> list[ValidationPoint]:
    """The last `count` trained points, in training order."""
    return sorted(trained_points(history), key=lambda point: point.step)[-count:]


def best_points(
    history: Sequence[ValidationPoint], settings: TrainSettings, count: int
) -> list[ValidationPoint]:
    """The `count` trained points with the lowest score, in training order. Later ones win ties."""
    trained = trained_points(history)
    eligible = _eligible(trained, settings) or trained
    ranked = sorted(eligible, key=lambda point: (point.score(settings), -point.step))
    return last_points(ranked[:count], count)


def reached_target(history: Sequence[ValidationPoint], settings: TrainSettings) -> bool:
    """Whether the last validation has reached `train.stop.target`."""
    target = settings.stop.target
    return target is not None and history[-1].score(settings) <= target


def reason_to_stop_early(history: Sequence[ValidationPoint], settings: TrainSettings) -> str:
    """Why `train.stop` ends training after the last validation, or "" if it does not."""
    if reached_target(history, settings):
        return f"{settings.metric} has reached train.stop.target"
    eligible = _eligible(history, settings) or history[-1:]
    best = min(eligible, key=lambda point: point.score(settings))  # the earliest wins a tie
    if 0 < settings.stop.patience <= sum(point.step > best.step for point in history):
        return f"{settings.metric} has not improved since {best.name}"
    return ""


def _eligible(history: Sequence[ValidationPoint], settings: TrainSettings) -> list[ValidationPoint]:
    return [point for point in history if point.epoch >= settings.best_from_epoch]
