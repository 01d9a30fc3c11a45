"""Which examples make up an epoch, when several corpora are mixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stapes.batching.buckets import Indices


@dataclass(frozen=True)
class Portion:
    members: Indices
    per_epoch: int

    def draw(self, seed: Sequence[int], epoch: int) -> Indices:
        """The epochs take turns through shuffled passes, so none repeats before all have come."""
        size = len(self.members)
        if self.per_epoch == size:
            return self.members
        first, skipped = divmod((epoch - 1) * self.per_epoch, size)
        numbers = range(first, first + (skipped + self.per_epoch) // size + 1)
        passes = [np.random.default_rng([*seed, n]).permutation(self.members) for n in numbers]
        return np.concatenate(passes)[skipped : skipped + self.per_epoch]


def draw_epoch(portions: Sequence[Portion], seed: int, epoch: int) -> Indices:
    return np.concatenate([p.draw([seed, 0, index], epoch) for index, p in enumerate(portions)])
