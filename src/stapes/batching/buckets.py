"""Grouping examples of similar length, so that little of a batch is padding."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
JITTER = 0.03  # lengths this close may swap places, so batches differ from epoch to epoch


def shuffled_batches(lengths: Indices, budget: int, rng: np.random.Generator) -> list[Indices]:
    keys = lengths * rng.uniform(1 - JITTER, 1 + JITTER, len(lengths))
    batches = _cut(np.argsort(-keys, kind="stable"), lengths, budget)
    return [batches[index] for index in rng.permutation(len(batches))]


def sorted_batches(lengths: Indices, budget: int) -> list[Indices]:
    """Longest first."""
    return _cut(np.argsort(-lengths, kind="stable"), lengths, budget)


def _cut(order: Indices, lengths: Indices, budget: int) -> list[Indices]:
    """Runs of `order` whose padded size is within the budget; a longer example goes alone."""
    batches, start = [], 0
    while start < len(order):
        candidates = order[start : start + max(1, budget // max(1, lengths[order[start]]))]
        padded = np.maximum.accumulate(lengths[candidates]) * np.arange(1, len(candidates) + 1)
        batches.append(candidates[: max(1, int((padded <= budget).sum()))])
        start += len(batches[-1])
    return batches
