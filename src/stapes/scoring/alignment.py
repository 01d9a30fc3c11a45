"""Aligning a hypothesis with its reference, word by word."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

from rapidfuzz.distance import Levenshtein


@dataclass(frozen=True)
class Alignment:
    """Pairs of reference and hypothesis words. An empty string marks a gap."""

    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, reference: str, hypothesis: str) -> Self:
        """An alignment with the fewest edits."""
        said, heard = reference.split(), hypothesis.split()
        pairs: list[tuple[str, str]] = []
        for _, start, end, heard_start, heard_end in Levenshtein.opcodes(said, heard).as_list():
            pairs += zip_longest(said[start:end], heard[heard_start:heard_end], fillvalue="")
        return cls(tuple(pairs))

    @property
    def words(self) -> int:
        return len(self.pairs) - self.insertions

    @property
    def errors(self) -> int:
        return sum(said != heard for said, heard in self.pairs)

    @property
    def deletions(self) -> int:
        return sum(not heard for _, heard in self.pairs)

    @property
    def insertions(self) -> int:
        return sum(not said for said, _ in self.pairs)
