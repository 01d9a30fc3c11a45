"""Evaluating a model on the dev set during training."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from stapes.errors import StapesError
from stapes.task import Rows, Task, Validation
from stapes.training.distributed.reducer import is_out_of_memory
from stapes.training.distributed.world import World

LOGGED_SAMPLES = 4


class DevResult(NamedTuple):
    """The metrics over the whole dev set, and a few predictions for the logs."""

    metrics: dict[str, float]
    samples: list[str]


def validate(
    task: Task, world: World, interrupted: Callable[[], object], is_start: bool = False
) -> DevResult | None:
    """Evaluate the task on its dev set. This leaves the model in evaluation mode.

    Each batch goes to exactly one rank, and the results are summed in batch order, so the world
    size does not change the metrics.

    Args:
        task: The task to evaluate.
        world: The ranks, which must all call this together.
        interrupted: Called before each batch. A true result abandons the validation.
        is_start: Whether this is the published model, for `Task.validate_start`.

    Returns:
        The result, which is the same on every rank, or None if a rank was interrupted.
    """
    task.model.eval()
    batches = task.dev.epoch_batches(0, 0)

    def validate_local_batches() -> dict[int, list[Validation]]:
        results = {}
        for index in range(world.rank, len(batches), world.size):
            if interrupted():
                break
            results[index] = validate_batch(task, batches[index], world.device, is_start)
        return results

    by_batch: dict[int, list[Validation]] = {}
    for rank_results in world.run_on_all_ranks(validate_local_batches):
        by_batch |= rank_results
    if len(by_batch) < len(batches):
        return None
    results = [result for index in range(len(batches)) for result in by_batch[index]]
    means = {}
    for name in task.metrics:
        sums = [result.metrics[name] for result in results]
        means[name] = sum(total for total, _ in sums) / (sum(count for _, count in sums) or 1)
    samples = [sample for result in results for sample in result.samples]
    return DevResult(means, samples[:LOGGED_SAMPLES])


@torch.no_grad()
def validate_batch(
    task: Task, rows: Rows, device: torch.device, is_start: bool = False
) -> list[Validation]:
    """Evaluate one dev batch, halving it until it fits in memory. Returns a result for each piece.

    Raises:
        StapesError: If a single example does not fit.
    """
    batch = task.dev.load(rows)
    try:
        result = (task.validate_start if is_start else task.validate)(batch.to(device))
        return [Validation(result.metrics, result.samples[:1])]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    if len(rows) == 1:
        raise StapesError(f"memory ran out on {batch.ids[0]} alone. Take it out of the dev set.")
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [result for half in halves for result in validate_batch(task, half, device, is_start)]
