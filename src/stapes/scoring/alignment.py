"""Aligning a hypothesis with its reference, word by word."""

from dataclasses import dataclass
from functools import cached_property
from itertools import starmap, zip_longest
from operator import countOf, itemgetter, ne
from typing import Self

from rapidfuzz.distance import Levenshtein

from stapes.scoring.units import UNITS


@dataclass(frozen=True)
class Alignment:
    """Pairs of reference and hypothesis words. An empty string marks a gap."""

    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, reference: str, hypothesis: str, unit: str = "word") -> Self:
        return cls.of_units(UNITS[unit](reference.split()), UNITS[unit](hypothesis.split()))

    @classmethod
    def of_units(cls, said: list[str], heard: list[str]) -> Self:
        """An alignment with the fewest edits."""
        pairs: list[tuple[str, str]] = []
        for _, start, end, heard_start, heard_end in Levenshtein.opcodes(said, heard).as_list():
            pairs += zip_longest(said[start:end], heard[heard_start:heard_end], fillvalue="")
        return cls(tuple(pairs))

    @property
    def words(self) -> int:
        return len(self.pairs) - self.insertions

    @cached_property
    def errors(self) -> int:
        return sum(starmap(ne, self.pairs))

    @property
    def substitutions(self) -> int:
        return self.errors - self.deletions - self.insertions

    @cached_property
    def deletions(self) -> int:
        return countOf(map(itemgetter(1), self.pairs), "")

    @cached_property
    def insertions(self) -> int:
        return countOf(map(itemgetter(0), self.pairs), "")
