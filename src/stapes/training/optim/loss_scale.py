"""Dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from dataclasses import dataclass
from typing import TypedDict

INITIAL_SCALE = 2.0**16
GROWTH_INTERVAL = 2000  # the scale doubles after this many finite updates in a row


class LossScaleState(TypedDict):
    """A `LossScale` as a checkpoint stores it."""

    value: float
    since_change: int


@dataclass
class LossScale:
    """The factor that multiplies the loss in fp16 training.

    It follows the rule of `torch.amp.GradScaler`. That class cannot be used here, because it treats
    each torch optimizer on its own, and several may have to step or skip together.
    """

    value: float = INITIAL_SCALE
    since_change: int = 0

    def update(self, finite: bool) -> bool:
        """Adjust the scale after an update: halve it if the gradient was not `finite`.

        Returns:
            True if the gradient was not finite while the scale was above 1. That may be a mere
            overflow, which the lower scale will cure.
        """
        self.since_change += 1
        if finite and self.since_change == GROWTH_INTERVAL:
            self.value, self.since_change = 2 * self.value, 0
        if finite:
            return False
        overflowed = self.value > 1
        self.value, self.since_change = max(1.0, self.value / 2), 0
        return overflowed

    def state_dict(self) -> LossScaleState:
        """The state for a checkpoint."""
        return {"value": self.value, "since_change": self.since_change}
