"""Learning-rate schedules. Each is a function of position, so it has no state to save."""

from stapes.training.config import ScheduleSettings


def rate_factor(settings: ScheduleSettings, progress: float) -> float:
    """The share of the peak rate at `progress`, which runs from 0 to 1."""
    if progress < settings.warmup:
        return progress / settings.warmup
    decay_start = settings.warmup + settings.hold
    return 1.0 if progress <= decay_start else (1 - progress) / (1 - decay_start)
