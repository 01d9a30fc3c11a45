"""Watching the loss for updates that are not finite, and for explosions."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from stapes.errors import StapesError, some_of
from stapes.training.config import FaultSettings
from stapes.training.updater import Result

log = logging.getLogger(__name__)

MEMORY = 100  # steps, of the rolling mean


@dataclass
class Guard:
    """All processes see the same results, so they come to the same verdicts."""

    skips_in_a_row: int = 0
    rollbacks: int = 0
    explosions_in_a_row: int = 0
    rolling: dict[str, list[float]] = field(default_factory=dict)  # by update: mean, and steps

    @property
    def rolling_loss(self) -> float:
        return sum(mean for mean, _ in self.rolling.values()) if self.rolling else math.inf

    def count_skips(self, step: int, results: Sequence[Result], limits: FaultSettings) -> None:
        skipped = [result for result in results if not (result.applied or result.overflowed)]
        self.skips_in_a_row = self.skips_in_a_row + 1 if skipped else 0
        if not skipped:
            return
        if self.skips_in_a_row >= limits.max_skips:
            raise StapesError(
                f"{self.skips_in_a_row} steps in a row were skipped, up to step {step}: "
                f"{_diagnosis(skipped[0])}. Check those examples, lower train.lr, or set "
                "train.precision=fp32."
            )
        log.warning("Step %d was skipped: %s", step, _diagnosis(skipped[0]))

    def has_exploded(self, step: int, results: Sequence[Result], limits: FaultSettings) -> bool:
        """If it has, the caller must roll back."""
        for result in results:
            if not result.applied:
                continue
            mean, steps = self.rolling.get(result.name, (result.loss, 0))
            ceiling = math.inf if limits.max_loss is None else limits.max_loss
            if limits.explosion_factor:
                ceiling = min(ceiling, mean + limits.explosion_factor * max(abs(mean), 1))
            if result.loss > ceiling:
                self._count_rollback(step, result, ceiling, limits)
                self.explosions_in_a_row += 1
                return True
            steps = min(steps + 1, MEMORY)
            self.rolling[result.name] = [mean + (result.loss - mean) / steps, steps]
        self.explosions_in_a_row = 0
        return False

    def _count_rollback(
        self, step: int, result: Result, ceiling: float, limits: FaultSettings
    ) -> None:
        account = (
            f"the loss exploded at step {step}, to {result.loss:.4g} where the limit is "
            f"{ceiling:.4g}, on the batch of {some_of(result.ids)}"
        )
        if self.rollbacks == limits.max_rollbacks:
            raise StapesError(
                f"{account}, after {self.rollbacks} rollbacks. Check those examples, or lower "
                "train.lr or train.clip_norm. The limits are in train.faults."
            )
        self.rollbacks += 1
        log.warning("Rollback %d of at most %d: %s", self.rollbacks, limits.max_rollbacks, account)


def _diagnosis(result: Result) -> str:
    if terms := [name for name, (total, _) in result.terms.items() if not math.isfinite(total)]:
        fault = f"the loss term {', '.join(terms)} is not finite"
    elif result.faulty:
        fault = f"the loss is finite, but the gradient is not, in {some_of(result.faulty[::-1])}"
    else:
        fault = "the gradient's norm overflows"
    return f"{fault}, on the batch of {some_of(result.ids)}"
