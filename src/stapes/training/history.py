"""The record of a run's epochs. Checkpoints are chosen from it, never by file modification time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stapes.training.config import TrainSettings


@dataclass(frozen=True)
class Epoch:
    """The results of one finished epoch.

    Attributes:
        epoch: Its number, from 1.
        step: The number of steps taken by its end.
        seconds: The training time from the start of the run to its end.
        train: The mean of each training loss term, per token or other unit of that term.
        dev: Each metric on the dev set.
    """

    epoch: int
    step: int
    seconds: float
    train: dict[str, float]
    dev: dict[str, float]

    @property
    def weights_file(self) -> str:
        """The name of the file that holds this epoch's weights."""
        return weights_file(self.epoch)


def weights_file(epoch: int) -> str:
    """The name of the file in a run folder that holds an epoch's weights."""
    return f"epoch-{epoch}.safetensors"


def last_epochs(history: Sequence[Epoch], count: int) -> list[Epoch]:
    """The last `count` epochs, in training order."""
    return sorted(history, key=lambda epoch: epoch.step)[-count:]


def best_epochs(history: Sequence[Epoch], settings: TrainSettings, count: int) -> list[Epoch]:
    """The `count` epochs with the lowest `train.metric`, in training order. Later ones win ties."""
    eligible = [epoch for epoch in history if epoch.epoch >= settings.best_from_epoch] or history
    ranked = sorted(eligible, key=lambda epoch: (_dev_metric(epoch, settings), -epoch.step))
    return last_epochs(ranked[:count], count)


def reached_target(history: Sequence[Epoch], settings: TrainSettings) -> bool:
    """Whether the last epoch has reached `train.stop.target`."""
    target = settings.stop.target
    return target is not None and _dev_metric(history[-1], settings) <= target


def reason_to_finish(history: Sequence[Epoch], settings: TrainSettings) -> str:
    """Why training should end after the last epoch in `history`, or "" if it should go on."""
    if reached_target(history, settings):
        return f"{settings.metric} has reached train.stop.target"
    eligible = history[settings.best_from_epoch - 1 :] or history[-1:]
    best = min(eligible, key=lambda epoch: _dev_metric(epoch, settings))  # the earliest wins a tie
    if 0 < settings.stop.patience <= len(history) - best.epoch:
        return f"{settings.metric} has not improved since epoch {best.epoch}"
    return "all epochs are done" if len(history) >= settings.total_epochs else ""


def _dev_metric(epoch: Epoch, settings: TrainSettings) -> float:
    """The epoch's `train.metric`, with NaN as the worst possible value."""
    value = epoch.dev[settings.metric]
    return math.inf if math.isnan(value) else value
