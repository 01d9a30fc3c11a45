"""What a run is to do next, given its steps and its validations so far."""

from collections.abc import Sequence
from dataclasses import dataclass

from stapes.config.spans import Progress
from stapes.training.history import ValidationPoint, reason_to_stop_early
from stapes.training.learner import Learner


@dataclass(frozen=True)
class Agenda:
    """Tells whether a validation is due, an epoch has ended or training is over, on any rank."""

    learner: Learner
    history: Sequence[ValidationPoint]
    is_told_to_finish: bool  # by the control file

    @property
    def is_after_last_step(self) -> bool:
        """Whether the run ends here, by its length or at the request of the control file."""
        is_requested = self.is_told_to_finish and self.learner.main_loader.exhausted
        return is_requested or self.learner.has_reached_its_length

    @property
    def ends_epoch(self) -> bool:
        """Whether the latest step was its epoch's last. `train.max_steps` may cut one short."""
        return self.learner.main_loader.exhausted or self.learner.has_reached_its_length

    @property
    def is_validated(self) -> bool:
        """Whether the latest step has been followed by a validation."""
        return bool(self.history) and self.history[-1].step == self.learner.step

    @property
    def awaits_validation(self) -> bool:
        settings, loader, now = (
            self.learner.settings,
            self.learner.main_loader,
            self.learner.progress,
        )
        if self.is_validated:
            return False
        if not now.steps:
            return self.learner.validates_start
        # A run with extra epochs must have every validation of the shorter run that it continues.
        could_be_last = settings.extra.epochs and loader.epoch >= settings.max_epochs
        if self.is_after_last_step or (could_be_last and loader.exhausted):
            return True
        every, from_epoch = settings.validation.every, settings.validation.from_epoch
        previous = self.history[-1].progress.epochs if self.history else 0
        since = Progress(now.steps - 1, max(previous, from_epoch - 1))
        return loader.epoch >= from_epoch and now.passed(every, since)

    @property
    def epochs_finished(self) -> int:
        """The number of epochs whose steps and validations are all done."""
        loader = self.learner.main_loader
        is_finished = loader.exhausted and not self.awaits_validation
        return loader.epoch if is_finished else loader.epoch - 1

    @property
    def is_finished(self) -> bool:
        """Whether training should end now. It can end only after a validation."""
        if not (self.learner.step and self.is_validated) or self.history[-1].is_inherited:
            return False
        return self.is_after_last_step or bool(
            reason_to_stop_early(self.history, self.learner.settings)
        )
