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

    def keep_within(self, floor: float, ceiling: float) -> None:
        """Clamp the scale. A ceiling of 0 is none."""
        self.value = max(floor, min(self.value, ceiling or self.value))

    def update(self, finite: bool, floor: float = 1.0, ceiling: float = 0.0) -> bool:
        """Adjust the scale after an update: halve it if the gradient was not `finite`.

        Returns:
            True if the gradient was not finite while the scale was above its floor. That may be a
            mere overflow, which the lower scale will cure.
        """
        overflowed = not finite and self.value > floor
        self.since_change += 1
        if not finite or self.since_change == GROWTH_INTERVAL:
            self.value, self.since_change = self.value * (2 if finite else 0.5), 0
        self.keep_within(floor, ceiling)
        return overflowed

    def state_dict(self) -> LossScaleState:
        """The state for a checkpoint."""
        return {"value": self.value, "since_change": self.since_change}
