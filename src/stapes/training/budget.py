"""Planning the length of a run to fit `train.minutes`, from the speed of a few trial steps."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stapes.config.spans import split_interval
from stapes.training.config import TrainSettings
from stapes.training.learner import Learner
from stapes.training.validation import dev_batches, validate_batch

USED_SHARE = 0.9  # of the time that is left; the rest is spare, since a machine's speed varies
TRIAL_SHARE, MOST_TRIAL_SECONDS, FEWEST_TRIAL_STEPS = 0.015, 60, 4
# The trial stands late in a long run, where the batches are shuffled, and every part is thawed.
TRIAL_EPOCH, TRIAL_LENGTH = 1000, 10_000_000


class Costs(NamedTuple):
    """The seconds that each piece of a run's work takes."""

    step: float
    validation: float
    checkpoint: float
    start: float = 0  # validating a published model before the first step


def measure_costs(learner: Learner, save: Callable[[], object], seconds: float) -> Costs:
    """Time trial steps, a dev batch and a checkpoint. All ranks must call this together.

    Args:
        learner: Its state is changed, so the caller restores it.
        save: Writes a checkpoint that nothing will read.
        seconds: The whole budget, of which the trial takes a small share.

    Returns:
        The costs on rank 0.
    """
    task, world, loader = learner.task, learner.world, learner.main_loader
    batches = dev_batches(task, learner.settings.validation.batch_size)

    def time_validation(is_start: bool) -> float:
        stream, rows, *_ = batches[len(batches) // 2]
        with learner.evaluating(averaged=False):
            validate = partial(validate_batch, task, stream.load, rows, world.device, is_start)
            took = min(_seconds_of(validate) for _ in range(2))
        return took * max(len(batches) / world.size, 1) * (1 + learner.settings.validation.live)

    start = time_validation(is_start=True) if learner.validates_start else 0
    learner.set_length(TRIAL_LENGTH)
    learner.step = TRIAL_LENGTH * 9 // 10
    # Kernels are generated for each new shape, which a run soon stops doing. So the same batches
    # are taken twice, and only the second time counts, without the step that starts the loader.
    loader.seek(TRIAL_EPOCH, 0)
    count, end = 0, time.monotonic() + min(TRIAL_SHARE * seconds, MOST_TRIAL_SECONDS)
    while count < FEWEST_TRIAL_STEPS or world.run_on_rank0(lambda: time.monotonic() < end):
        learner.take_step()
        count += 1
    loader.seek(TRIAL_EPOCH, 0)
    _, *steps = (_seconds_of(learner.take_step) for _ in range(count))
    validation = time_validation(is_start=False)
    costs = Costs(sum(steps) / len(steps), validation, _seconds_of(save), start)
    return world.run_on_rank0(lambda: costs)


def steps_within(seconds: float, costs: Costs, settings: TrainSettings, epoch_steps: int) -> int:
    """How many steps fit in that time, with their validations and checkpoints. It may be 0."""
    interval, unit = split_interval(settings.validation.every)
    validations = interval and 1 / (interval if unit == "steps" else interval * epoch_steps)
    every_steps = settings.checkpoint.every_steps
    checkpoints = 1 / epoch_steps + validations + (every_steps and 1 / every_steps)
    each_step = costs.step + validations * costs.validation + checkpoints * costs.checkpoint
    once = costs.start + costs.validation + 2 * costs.checkpoint
    return max(int((USED_SHARE * seconds - once) / each_step), 0)


def _seconds_of(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started
