"""Detecting divergence: NaN or infinite losses and gradients, and loss explosions."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from stapes.errors import StapesError, some_of
from stapes.training.config import FaultSettings
from stapes.training.distributed.world import World
from stapes.training.updater import UpdateResult

log = logging.getLogger(__name__)

ROLLING_STEPS = 100  # the time constant of the rolling mean of the loss


@dataclass
class LossGuard:
    """Counts skipped steps and rollbacks, and stops the run when `train.faults` says so.

    All ranks see the same results, so they reach the same decisions.
    """

    skips_in_a_row: int = 0
    rollbacks: int = 0
    explosions_in_a_row: int = 0
    # For each update, the rolling mean of its loss and the number of steps that it covers.
    rolling: dict[str, list[float]] = field(default_factory=dict)

    @property
    def rolling_loss(self) -> float:
        """The sum of the updates' rolling mean losses; infinite before the first step."""
        return sum(mean for mean, _ in self.rolling.values()) if self.rolling else math.inf

    def count_skips(
        self, step: int, results: Sequence[UpdateResult], limits: FaultSettings
    ) -> None:
        """Log a warning if an update of this step was skipped. fp16 overflows do not count.

        Raises:
            StapesError: If `limits.max_skips` steps in a row have been skipped.
        """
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

    def has_exploded(
        self, step: int, results: Sequence[UpdateResult], limits: FaultSettings, world: World
    ) -> bool:
        """Test this step's losses for an explosion, and add normal ones to the rolling mean.

        All ranks must call this together.

        Returns:
            True if a loss has exploded. The caller must then roll back.

        Raises:
            StapesError: If the run has already used its `limits.max_rollbacks`.
        """
        for result in results:
            if not result.applied:
                continue
            mean, steps = self.rolling.get(result.name, (result.loss, 0))
            ceiling = math.inf if limits.max_loss is None else limits.max_loss
            if limits.explosion_factor:
                ceiling = min(ceiling, mean + limits.explosion_factor * max(abs(mean), 1))
            if result.loss > ceiling:
                ids = [*dict.fromkeys(chain.from_iterable(world.gather(result.ids)))]
                self._count_rollback(step, replace(result, ids=ids), ceiling, limits)
                self.explosions_in_a_row += 1
                return True
            steps = min(steps + 1, ROLLING_STEPS)
            self.rolling[result.name] = [mean + (result.loss - mean) / steps, steps]
        self.explosions_in_a_row = 0
        return False

    def _count_rollback(
        self, step: int, result: UpdateResult, ceiling: float, limits: FaultSettings
    ) -> None:
        description = (
            f"the loss exploded at step {step}, to {result.loss:.4g} where the limit is "
            f"{ceiling:.4g}, on the batch of {some_of(result.ids)}"
        )
        if self.rollbacks == limits.max_rollbacks:
            raise StapesError(
                f"{description}, after {self.rollbacks} rollbacks. Check those examples, or lower "
                "train.lr or train.clip_norm. The limits are in train.faults."
            )
        self.rollbacks += 1
        log.warning(
            "Rollback %d of at most %d: %s", self.rollbacks, limits.max_rollbacks, description
        )


def _diagnosis(result: UpdateResult) -> str:
    if terms := [name for name, (total, _) in result.terms.items() if not math.isfinite(total)]:
        fault = f"the loss term {', '.join(terms)} is not finite"
    elif result.nonfinite_gradients:
        parameters = some_of(result.nonfinite_gradients[::-1])  # in the order of the backward pass
        fault = f"the loss is finite, but the gradient is not, in {parameters}"
    else:
        fault = "the gradient's norm overflows"
    return f"{fault}, on the batch of {some_of(result.ids)}"
