"""The dry run: trying the largest batches before the first step, to learn what fits in memory."""

import logging
import math

from stapes.training.int8 import in_int8
from stapes.training.learner import Learner
from stapes.training.memory import reserve_for_training

log = logging.getLogger(__name__)


def dry_run(learner: Learner) -> None:
    """Run forward and backward on the largest batches, and settle `train.micro_batches=auto`.

    It tries the largest batch in each unit that a stream measures, such as frames and tokens, for
    each update of the run's first and last steps. It then validates the largest dev batch. The
    weights do not change. All ranks must call this together.
    """
    run, updater, settings = learner.schedule.run_length, learner.updater, learner.settings
    first_step = learner.context(0, 1)
    last_step = learner.context(round(run.steps_in(1.0)) - 1, math.ceil(run.epochs))
    updates = {
        update.name: (update, context)
        for context in (last_step, first_step)
        for update in learner.task.updates(context)
    }
    learner.move_to(last_step.step)  # when the most is trained
    learner.use_micro_batches(1)
    without_moments = 0 if learner.step else updater.trained_parameters
    reserved = reserve_for_training(without_moments, settings, learner.world)
    most_pieces = 1
    for update, context in updates.values():
        loader = learner.loaders[update.stream]
        sizes = [loader.stream.measure(rows) for rows in loader.batches]
        largest = {max(range(len(sizes)), key=lambda i: sizes[i][unit]) for unit in sizes[0]}
        for index in sorted(largest):
            with in_int8(learner.int8_layers):
                pieces = updater.dry_run(update, loader.load_alone(loader.batches[index]), context)
            most_pieces = max(most_pieces, pieces)
    if settings.micro_batches == "auto" and most_pieces > 1 and not updater.carries_state:
        learner.use_micro_batches(most_pieces)
        log.info("train.micro_batches=auto comes to %d. The global batch is the same.", most_pieces)
    if not learner.validates_start:  # or else the whole dev set comes next
        learner.validate_first_batch()
    del reserved
    learner.move_to(learner.step)
