"""The record of a run's epochs. Checkpoints are chosen from it, never by their file times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    epoch: int
    step: int
    seconds: float  # of training so far
    train: dict[str, float]  # each loss term, per unit
    dev: dict[str, float]

    @property
    def weights_file(self) -> str:
        return f"epoch-{self.epoch}.safetensors"


def last_epochs(history: Sequence[Epoch], count: int) -> list[Epoch]:
    return sorted(history, key=lambda epoch: epoch.step)[-count:]


def best_epochs(history: Sequence[Epoch], metric: str, count: int) -> list[Epoch]:
    """In training order. Among equals, the later epoch wins."""

    def rank(epoch: Epoch) -> tuple[float, int]:
        value = epoch.dev[metric]
        return math.inf if math.isnan(value) else value, -epoch.step

    return last_epochs(sorted(history, key=rank)[:count], count)
