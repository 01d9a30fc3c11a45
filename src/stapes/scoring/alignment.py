"""The Levenshtein alignment of a hypothesis with its reference, and its error counts."""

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
        """Align two texts with the fewest edits. `unit` is `word`, `char` or `mixed`."""
        return cls.of_units(UNITS[unit](reference.split()), UNITS[unit](hypothesis.split()))

    @classmethod
    def of_units(cls, reference: list[str], hypothesis: list[str]) -> Self:
        """Align two lists of words, or of other units, with the fewest edits."""
        pairs: list[tuple[str, str]] = []
        for _, start, end, hyp_start, hyp_end in Levenshtein.opcodes(
            reference, hypothesis
        ).as_list():
            pairs += zip_longest(reference[start:end], hypothesis[hyp_start:hyp_end], fillvalue="")
        return cls(tuple(pairs))

    @property
    def words(self) -> int:
        """The number of words, or other units, in the reference."""
        return len(self.pairs) - self.insertions

    @cached_property
    def errors(self) -> int:
        """The edit distance: substitutions, deletions and insertions together."""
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
