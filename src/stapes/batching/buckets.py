"""Bucketing: grouping examples of similar length, so that little of a batch is padding."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stapes.errors import StapesError

Indices = NDArray[np.int64]
JITTER = 0.03  # lengths this close may swap places, so batches differ from epoch to epoch
TIES_ONLY = 1e-9  # a jitter that shuffles only equal lengths


def shuffled_batches(
    lengths: Indices,
    budget: int,
    rng: np.random.Generator,
    max_examples: int = 0,
    buckets: int = 0,
    jitter: float = JITTER,
) -> list[Indices]:
    """Group examples into batches for training, in random order.

    Args:
        lengths: Each example's length, in frames or tokens.
        budget: The largest padded size of a batch: its examples times its longest length.
        rng: The source of randomness.
        max_examples: The most examples in a batch; 0 for no limit.
        buckets: Draw each batch at random from one of this many groups by length. With 0, sort by
            length with a little jitter.
        jitter: Lengths that are within this share of each other may swap places.

    Returns:
        Each batch's indices into `lengths`.
    """
    keys = lengths * rng.uniform(1 - jitter, 1 + jitter, len(lengths))
    if buckets:
        groups = np.array_split(np.argsort(lengths, kind="stable"), buckets)
        batches = [
            b
            for group in groups
            for b in _cut(rng.permutation(group), lengths, budget, max_examples)
        ]
    else:
        batches = _cut(np.argsort(-keys, kind="stable"), lengths, budget, max_examples)
    return [batches[index] for index in rng.permutation(len(batches))]


def sorted_batches(lengths: Indices, budget: int, max_examples: int = 0) -> list[Indices]:
    """Like `shuffled_batches`, but with no randomness, from the longest example to the shortest."""
    return _cut(np.argsort(-lengths, kind="stable"), lengths, budget, max_examples)


def padded_lengths(lengths: Indices, multiple: int, step: float) -> Indices:
    """Round lengths up to a multiple. With a `step`, to a ladder whose rungs rise by that share."""
    if not step:
        return lengths + -lengths % multiple
    rungs, longest = [multiple], lengths.max(initial=0)
    while rungs[-1] < longest:
        rungs.append(rungs[-1] + multiple * max(round(step * rungs[-1] / multiple), 1))
    return np.array(rungs)[np.searchsorted(rungs, lengths)]


def document_batches(
    documents: Sequence[Indices], rows: int, rng: np.random.Generator
) -> list[tuple[Indices, Indices]]:
    """Plan batches in which each row continues the same row of the previous batch.

    The documents are shuffled, concatenated and cut into `rows` equal runs. Only the last batch has
    fewer rows.

    Returns:
        For each batch, its examples, and a flag for each that is 1 if it continues a document.
    """
    shuffled = [documents[index] for index in rng.permutation(len(documents))]
    order = np.concatenate(shuffled)
    continues = np.concatenate([np.arange(len(document)) > 0 for document in shuffled])
    runs = np.array_split(np.arange(len(order)), min(rows, len(order)))
    starts, sizes = np.array([(run[0], len(run)) for run in runs]).T
    places = (starts[sizes > turn] + turn for turn in range(sizes[0]))
    return [
        (order[positions], (continues[positions] & (turn > 0)).astype(np.int64))
        for turn, positions in enumerate(places)
    ]


def among(documents: Iterable[Sequence[int]], members: Indices) -> list[Indices]:
    """The documents, with only the examples that are in `members`.

    Raises:
        StapesError: If the documents average under 1.5 examples, too few for a memory to help.
    """
    kept = set(members.tolist())
    filtered = [
        np.array([index for index in document if index in kept], np.int64) for document in documents
    ]
    if 3 * sum(len(document) > 0 for document in filtered) > 2 * len(kept):
        raise StapesError(
            "this model remembers a document's earlier utterances, but in this corpus most stand "
            "alone. Give it a document column, or turn off the model's memory or discourse."
        )
    return filtered


def _cut(order: Indices, lengths: Indices, budget: int, max_examples: int) -> list[Indices]:
    """Runs of `order` whose padded size is within the budget; a longer example goes alone."""
    batches, start, longest = [], 0, 0
    for end, length in enumerate(lengths[order].tolist()):
        if length > longest:
            longest = length
        if end > start and (longest * (end + 1 - start) > budget or end - start == max_examples):
            batches.append(order[start:end])
            start, longest = end, length
    return [*batches, order[start:]] if len(order) else []
