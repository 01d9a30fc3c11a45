"""What the trainer tells whoever shows or records a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from stapes.task import Picture
from stapes.training.history import Epoch


class Observer:
    """Ignores everything. Only the leading process has observers."""

    def epoch_begins(self, epoch: int) -> None: ...

    def step_begins(self, step: int) -> None: ...

    def step_ended(self, step: int, epochs_done: float) -> None: ...

    def measured(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        """Means over the steps since the last call."""

    def happened(self, step: int, epoch: int, kind: str, details: Mapping[str, Any]) -> None:
        """Something out of the ordinary, such as a rollback."""

    def validation_begins(self, epoch: int) -> None: ...

    def epoch_ended(self, epoch: Epoch, samples: Sequence[str]) -> None: ...

    def pictured(self, step: int, pictures: Mapping[str, Picture]) -> None: ...

    def run_ended(self, history: Sequence[Epoch]) -> None: ...

    def close(self) -> None: ...
