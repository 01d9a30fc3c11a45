"""Measuring a model on the dev set."""

from collections.abc import Callable

import torch

from stapes.errors import StapesError
from stapes.task import Rows, Task, Validation
from stapes.training.reducer import is_out_of_memory
from stapes.training.world import World

SAMPLES = 4


def validate(
    task: Task, world: World, interrupted: Callable[[], object]
) -> tuple[dict[str, float], list[str]] | None:
    """The dev metrics and a few predictions, or None if a process was interrupted.

    Each batch is seen by exactly one process, and they are summed in the order of the plan, so the
    number of processes does not change the result.
    """
    task.model.eval()
    plan = task.dev.plan(0, 0)

    def own_batches() -> dict[int, list[Validation]]:
        results = {}
        for index in range(world.rank, len(plan), world.size):
            if interrupted():
                break
            results[index] = in_pieces(task, plan[index], world.device)
        return results

    by_index = {i: result for own in world.each(own_batches) for i, result in own.items()}
    if len(by_index) < len(plan):
        return None
    results = [piece for index in range(len(plan)) for piece in by_index[index]]
    means = {
        name: sum(result.metrics[name][0] for result in results)
        / (sum(result.metrics[name][1] for result in results) or 1)
        for name in task.metrics
    }
    return means, [sample for result in results for sample in result.samples][:SAMPLES]


@torch.no_grad()
def in_pieces(task: Task, rows: Rows, device: torch.device) -> list[Validation]:
    """A batch that is too large for memory is halved until it fits."""
    batch = task.dev.load(rows)
    try:
        result = task.validate(batch.to(device))
        return [Validation(result.metrics, result.samples[:1])]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    if len(rows) == 1:
        raise StapesError(f"memory ran out on {batch.ids[0]} alone. Take it out of the dev set.")
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [piece for half in halves for piece in in_pieces(task, half, device)]
