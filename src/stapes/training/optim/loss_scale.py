"""Dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from dataclasses import dataclass

GROWTH_INTERVAL = 2000  # updates


@dataclass
class LossScale:
    """The rule of `torch.amp.GradScaler`, which cannot span optimizers that step as one."""

    value: float = 2.0**16
    since_change: int = 0

    def update(self, finite: bool) -> bool:
        """Whether an update that was not finite may only have overflowed."""
        self.since_change += 1
        if finite and self.since_change == GROWTH_INTERVAL:
            self.value, self.since_change = 2 * self.value, 0
        if finite:
            return False
        overflowed = self.value > 1
        self.value, self.since_change = max(1.0, self.value / 2), 0
        return overflowed
