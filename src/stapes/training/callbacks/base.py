"""The hooks that the trainer calls as a run proceeds."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from stapes.task import AudioClip, Picture
from stapes.training.history import ValidationPoint


class Callback:
    """The base class of callbacks, whose hooks all do nothing.

    Only rank 0 has callbacks. Steps and epochs are numbered from 1.
    """

    def on_epoch_start(self, epoch: int) -> None:
        """Called before the first step of an epoch."""

    def on_step_start(self, step: int) -> None:
        """Called before each step."""

    def on_step_end(self, step: int, epochs_done: float) -> None:
        """Called after each step, with the progress in epochs, such as 1.5."""

    def on_log(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        """Called with the learning rate, and the mean training statistics since the last call."""

    def on_event(self, step: int, epoch: int, kind: str, details: Mapping[str, object]) -> None:
        """Called for `skip`, `rollback`, `reload`, `control`, `pause` or `train_errors`."""

    def on_validation_start(self, epoch: int) -> None:
        """Called before validation, and again if an interrupted validation is repeated."""

    def on_validation_end(self, point: ValidationPoint, samples: Sequence[str]) -> None:
        """Called after validation, with its results and a few dev predictions."""

    def on_epoch_end(self, epoch: int) -> None:
        """Called after the last step of an epoch or of the run, and after any validation there."""

    def on_histograms(self, step: int, epoch: int, weights: Mapping[str, Tensor]) -> None:
        """Called every `train.log.histogram_epochs`, with the parameters by name."""

    def on_pictures(
        self, step: int, pictures: Mapping[str, Picture], clips: Mapping[str, AudioClip]
    ) -> None:
        """Called every `train.log.picture_epochs`, with plots of attention, and generated audio."""

    def on_train_end(self, history: Sequence[ValidationPoint]) -> None:
        """Called when the run has finished, but not when it pauses or fails."""

    def close(self) -> None:
        """Release resources. Called however training ends."""
