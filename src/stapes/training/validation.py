"""Measuring a model on the dev set."""

import torch

from stapes.task import Task
from stapes.training.world import World

SAMPLES = 4


@torch.no_grad()
def validate(task: Task, world: World) -> tuple[dict[str, float], list[str]]:
    """The dev metrics and a few predictions. Each batch is seen by exactly one process."""
    task.model.eval()
    totals, counts, samples = [], [], list[str]()
    for rows in task.dev.plan(0, 0)[world.rank :: world.size]:
        result = task.validate(task.dev.load(rows).to(world.device))
        totals.append({name: total for name, (total, _) in result.metrics.items()})
        counts.append({name: count for name, (_, count) in result.metrics.items()})
        samples += result.samples[:1]
    task.model.train()
    total, count = world.total(totals), world.total(counts)
    means = {name: total.get(name, 0) / max(count.get(name, 0), 1) for name in task.metrics}
    return means, samples[:SAMPLES]
