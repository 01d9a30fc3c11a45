"""Evaluating a model on the dev set during training."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from stapes.errors import StapesError
from stapes.task import Batch, ExampleStream, Rows, Stream, Task, Validation
from stapes.training.distributed.reducer import is_out_of_memory
from stapes.training.distributed.world import World

LOGGED_SAMPLES = 4


class DevResult(NamedTuple):
    """The metrics over the whole dev set, and a few predictions for the logs."""

    metrics: dict[str, float]  # those that the task declares
    samples: list[str]
    details: dict[str, float]  # as in `ValidationPoint`


class DevBatch(NamedTuple):
    """A planned batch of examples that are all of one set."""

    stream: Stream
    rows: Rows
    set_name: str  # "" if the dev split has only one
    is_watched: bool = False


def dev_batches(task: Task, batch_size: int) -> list[DevBatch]:
    """The batches of a validation, of `train.validation.batch_size`. The first is the largest."""
    batches, dev = [], task.dev
    for rows in _planned(dev, batch_size):
        names = dev.sets_of(rows) if isinstance(dev, ExampleStream) else [""] * len(rows)
        for name in dict.fromkeys(names):
            batches.append(DevBatch(dev, rows[np.array(names) == name], name))
    for name, stream in task.watched.items():
        batches += [DevBatch(stream, rows, name, True) for rows in _planned(stream, batch_size)]
    return batches


def _planned(stream: Stream, batch_size: int) -> Sequence[Rows]:
    batches = stream.epoch_batches(0, 0)
    if not batch_size:
        return batches
    rows = np.concatenate(batches)
    return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]


def validate(
    task: Task,
    batches: Sequence[DevBatch],
    world: World,
    interrupted: Callable[[], object],
    is_start: bool = False,
) -> DevResult | None:
    """Evaluate a task whose model is in evaluation mode.

    Each batch goes to exactly one rank, and the results are summed in batch order, so the world
    size does not change the metrics.

    Args:
        task: The task to evaluate.
        batches: From `dev_batches`.
        world: The ranks, which must all call this together.
        interrupted: Called before each batch. A true result abandons the validation.
        is_start: Whether this is the published model, for `Task.validate_start`.

    Returns:
        The result, which is the same on every rank, or None if a rank was interrupted.
    """

    def validate_local_batches() -> dict[int, list[Validation]]:
        results = {}
        for index in range(world.rank, len(batches), world.size):
            if interrupted():
                break
            load, rows = batches[index].stream.load, batches[index].rows
            results[index] = validate_batch(task, load, rows, world.device, is_start)
        return results

    by_batch: dict[int, list[Validation]] = {}
    for rank_results in world.run_on_all_ranks(validate_local_batches):
        by_batch |= rank_results
    if len(by_batch) < len(batches):
        return None
    results, by_set = list[Validation](), defaultdict[str, list[Validation]](list)
    for index, batch in enumerate(batches):
        results += [] if batch.is_watched else by_batch[index]
        by_set[batch.set_name] += by_batch[index]
    details = term_means(results)
    for set_name in filter(None, by_set):
        details |= prefixed(set_name, metric_means(task, by_set[set_name]))
    samples = [sample for result in results for sample in result.samples]
    return DevResult(metric_means(task, results), samples[:LOGGED_SAMPLES], details)


def metric_means(task: Task, results: Sequence[Validation]) -> dict[str, float]:
    """Each of the task's metrics over these batches together."""
    return {name: _mean(result.metrics[name] for result in results) for name in task.metrics}


def term_means(results: Sequence[Validation]) -> dict[str, float]:
    """Likewise each term of the loss, under a name such as `ctc_loss`."""
    names = dict.fromkeys(name for result in results for name in result.terms)
    return {
        f"{name}_loss": _mean(result.terms[name] for result in results if name in result.terms)
        for name in names
    }


def prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """The metrics under names such as `dev-other/wer`."""
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def _mean(sums: Iterator[tuple[float, float]]) -> float:
    totals, counts = zip(*sums, strict=True)
    return sum(totals) / (sum(counts) or 1)


@torch.no_grad()
def validate_batch(
    task: Task,
    load: Callable[[Rows], Batch],
    rows: Rows,
    device: torch.device,
    is_start: bool = False,
) -> list[Validation]:
    """Evaluate one batch, halving it until it fits in memory. Returns a result for each piece.

    Raises:
        StapesError: If a single example does not fit.
    """
    batch = load(rows)
    try:
        result = (task.validate_start if is_start else task.validate)(batch.to(device))
        return [Validation(result.metrics, result.samples[:1], result.terms)]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    if len(rows) == 1:
        raise StapesError(f"memory ran out on {batch.ids[0]} alone. Take it out of the dev set.")
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [each for half in halves for each in validate_batch(task, load, half, device, is_start)]
