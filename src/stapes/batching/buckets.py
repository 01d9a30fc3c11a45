"""Grouping examples of similar length, so that little of a batch is padding."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stapes.errors import StapesError

Indices = NDArray[np.int64]
JITTER = 0.03  # lengths this close may swap places, so batches differ from epoch to epoch


def shuffled_batches(
    lengths: Indices, budget: int, rng: np.random.Generator, most: int = 0, buckets: int = 0
) -> list[Indices]:
    """Batches of at most `most` examples, or with 0 of any number, within a padded `budget`."""
    keys = lengths * rng.uniform(1 - JITTER, 1 + JITTER, len(lengths))
    if buckets:
        groups = np.array_split(np.argsort(lengths, kind="stable"), buckets)
        batches = [
            b for group in groups for b in _cut(rng.permutation(group), lengths, budget, most)
        ]
    else:
        batches = _cut(np.argsort(-keys, kind="stable"), lengths, budget, most)
    return [batches[index] for index in rng.permutation(len(batches))]


def sorted_batches(lengths: Indices, budget: int, most: int = 0) -> list[Indices]:
    """Longest first."""
    return _cut(np.argsort(-lengths, kind="stable"), lengths, budget, most)


def document_batches(
    documents: Sequence[Indices], rows: int, rng: np.random.Generator
) -> list[tuple[Indices, Indices]]:
    """Batches whose rows each go on from the same row of the batch before, and whether they do.

    The documents are shuffled, joined and cut into equal runs. Only the last batch has fewer rows.
    """
    shuffled = [documents[index] for index in rng.permutation(len(documents))]
    order = np.concatenate(shuffled)
    inner = np.concatenate([np.arange(len(document)) > 0 for document in shuffled])
    runs = np.array_split(np.arange(len(order)), min(rows, len(order)))
    starts, sizes = np.array([(run[0], len(run)) for run in runs]).T
    places = (starts[sizes > turn] + turn for turn in range(sizes[0]))
    return [(order[at], inner[at] * min(turn, 1)) for turn, at in enumerate(places)]


def among(documents: Iterable[Sequence[int]], members: Indices) -> list[Indices]:
    """The documents, without the examples that take no part."""
    kept = set(members.tolist())
    found = [np.array([at for at in document if at in kept], np.int64) for document in documents]
    if 3 * sum(map(bool, map(len, found))) > 2 * len(kept):
        raise StapesError(
            "this model remembers a document's earlier utterances, but in this corpus most stand "
            "alone. Give it a document column, or turn off the model's memory or discourse."
        )
    return found


def _cut(order: Indices, lengths: Indices, budget: int, most: int) -> list[Indices]:
    """Runs of `order` whose padded size is within the budget; a longer example goes alone."""
    batches, start, longest = [], 0, 0
    for end, length in enumerate(lengths[order].tolist()):
        if length > longest:
            longest = length
        if end > start and (longest * (end + 1 - start) > budget or end - start == most):
            batches.append(order[start:end])
            start, longest = end, length
    return [*batches, order[start:]] if len(order) else []
