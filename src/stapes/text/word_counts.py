"""Telling a closed vocabulary, such as digits or commands, from an open one."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

# Under 1% of the running words of digits, commands or spelling occur only once. In dialogue,
# telephone prompts and books of up to four hours, 8 to 12% do.
MOST_CLOSED_SINGLETONS, MOST_CLOSED_WORDS = 0.02, 500


class WordCounts(NamedTuple):
    """How varied a text's words are."""

    running: int
    different: int
    singletons: int  # by Good and Turing, their share is the chance that the next word is new

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        """Count the words of normalised texts."""
        counts = Counter(word for text in texts for word in text.split())
        return cls(counts.total(), len(counts), sum(count == 1 for count in counts.values()))

    @property
    def is_closed(self) -> bool:
        """Whether its words are few, and further speech would hardly bring a new one."""
        is_small = self.different <= MOST_CLOSED_WORDS
        return is_small and self.singletons <= MOST_CLOSED_SINGLETONS * self.running

    def describe(self) -> str:
        """For a message, such as `an open vocabulary (1,998 words, of which 1,162 occur once)`."""
        kind = "a closed" if self.is_closed else "an open"
        counts = f"{self.different:,} words, of which {self.singletons:,} occur once"
        return f"{kind} vocabulary ({counts})"
