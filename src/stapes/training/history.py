"""The record of a run's epochs. Checkpoints are chosen from it, never by their file times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stapes.training.config import TrainSettings


@dataclass(frozen=True)
class Epoch:
    epoch: int
    step: int
    seconds: float  # of training so far
    train: dict[str, float]  # each loss term, per unit
    dev: dict[str, float]

    @property
    def weights_file(self) -> str:
        return weights_file(self.epoch)


def weights_file(epoch: int) -> str:
    return f"epoch-{epoch}.safetensors"


def last_epochs(history: Sequence[Epoch], count: int) -> list[Epoch]:
    return sorted(history, key=lambda epoch: epoch.step)[-count:]


def best_epochs(history: Sequence[Epoch], settings: TrainSettings, count: int) -> list[Epoch]:
    """In training order. Among equals, the later epoch wins."""
    eligible = [epoch for epoch in history if epoch.epoch >= settings.best_from_epoch] or history
    ranked = sorted(eligible, key=lambda epoch: (_badness(epoch, settings), -epoch.step))
    return last_epochs(ranked[:count], count)


def reached_target(history: Sequence[Epoch], settings: TrainSettings) -> bool:
    target = settings.stop.target
    return target is not None and _badness(history[-1], settings) <= target


def reason_to_finish(history: Sequence[Epoch], settings: TrainSettings) -> str:
    if reached_target(history, settings):
        return f"{settings.metric} has reached train.stop.target"
    eligible = history[settings.best_from_epoch - 1 :] or history[-1:]
    best = min(eligible, key=lambda epoch: _badness(epoch, settings))  # the first, among equals
    if 0 < settings.stop.patience <= len(history) - best.epoch:
        return f"{settings.metric} has not improved since epoch {best.epoch}"
    return "all epochs are done" if len(history) >= settings.total_epochs else ""


def _badness(epoch: Epoch, settings: TrainSettings) -> float:
    value = epoch.dev[settings.metric]
    return math.inf if math.isnan(value) else value
