"""Which examples make up an epoch, when several corpora are mixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stapes.batching.buckets import Indices
from stapes.corpus.config import MAIN_CORPUS
from stapes.errors import StapesError


@dataclass(frozen=True)
class Portion:
    """One corpus's part in training: its examples, and how many of them an epoch takes."""

    members: Indices
    per_epoch: int

    def draw(self, seed: Sequence[int], epoch: int) -> Indices:
        """An epoch's examples. Epochs take them from shuffled passes over the corpus, in turn.

        No example repeats until every one has been used.
        """
        size = len(self.members)
        if self.per_epoch == size:
            return self.members
        first, skipped = divmod((epoch - 1) * self.per_epoch, size)
        numbers = range(first, first + (skipped + self.per_epoch) // size + 1)
        passes = [np.random.default_rng([*seed, n]).permutation(self.members) for n in numbers]
        return np.concatenate(passes)[skipped : skipped + self.per_epoch]


def portions_of(
    members: Mapping[str, Sequence[int]], mix: Mapping[str, float], folder: Path
) -> list[Portion]:
    """Each corpus's portion, from its usable examples and `batch.mix`. Errors name `folder`."""
    # The main corpus may be only a dev and a test set, unless `batch.mix` counts in its size.
    for name in (MAIN_CORPUS, *mix) if mix or not members else ():
        if name not in members:
            raise StapesError(
                f"{folder}: has no usable training utterances of the corpus '{name}'. Check the "
                "limits in batch, and that batch.mix has the names of prepare.also."
            )
    main = len(members.get(MAIN_CORPUS, ()))
    return [
        Portion(np.array(indices), max(1, round(mix[name] * main)) if name in mix else len(indices))
        for name, indices in members.items()
    ]


def draw_epoch(portions: Sequence[Portion], seed: int, epoch: int) -> Indices:
    """The indices of an epoch's examples, from all the corpora. Epochs count from 1."""
    return np.concatenate([p.draw([seed, 0, index], epoch) for index, p in enumerate(portions)])
