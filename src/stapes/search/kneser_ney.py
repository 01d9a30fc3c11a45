"""Estimating an n-gram model, by interpolated modified Kneser-Ney (Chen and Goodman, 1998)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from stapes.io.files import write_lines
from stapes.search.arpa import END, NEVER, START

Ngram = tuple[str, ...]
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # KenLM's, for a text with too few rare n-grams


class KneserNey:
    """An n-gram model of some sentences.

    Args:
        sentences: The words or tokens of each.
        words: The vocabulary, which has every one of those, and may have more.
        order: The length of the longest n-grams.
        fewest: An n-gram of several words that occurs fewer times is pruned, and its probability
            goes to the back-off.
    """

    def __init__(
        self, sentences: Iterable[Sequence[str]], words: Iterable[str], order: int, fewest: int = 1
    ) -> None:
        self.order, self.words = order, [END, *words]
        occurrences = Counter(
            ngram[start:]
            for sentence in sentences
            for ngram in self._ngrams(sentence)
            for start in range(len(ngram))
        )
        # Below the highest order, an n-gram counts the different words that it follows.
        continuations = Counter(ngram[1:] for ngram in occurrences)
        self.discounted: dict[Ngram, float] = {}  # the probability that an n-gram keeps for itself
        self.backoffs: dict[Ngram, float] = defaultdict(float)  # what a history passes down
        for size in range(1, order + 1):
            counts = {n: continuations[n] or c for n, c in occurrences.items() if len(n) == size}
            discounts, totals = _discounts(counts.values()), Counter[Ngram]()
            for ngram, count in counts.items():
                totals[ngram[:-1]] += count
            for ngram, count in counts.items():
                history, kept = ngram[:-1], 0.0
                if size == 1 or occurrences[ngram] >= fewest:
                    kept = count - discounts[min(count, 3) - 1]
                    self.discounted[ngram] = kept / totals[history]
                self.backoffs[history] += (count - kept) / totals[history]

    def probability(self, ngram: Ngram) -> float:
        """The probability of the n-gram's last word after the others."""
        if not ngram:
            return 1 / len(self.words)
        backed_off = self.backoffs.get(ngram[:-1], 1) * self.probability(ngram[1:])
        return self.discounted.get(ngram, 0) + backed_off

    def score(self, sentence: Sequence[str]) -> float:
        """The natural logarithm of a sentence's probability, with its end."""
        return sum(math.log(self.probability(ngram)) for ngram in self._ngrams(sentence))

    def write_arpa(self, path: Path) -> None:
        """Write it in the ARPA format. Each section is sorted, which hides the text's order."""
        listed = sorted({*((word,) for word in (START, *self.words)), *self.discounted})
        longest = max(map(len, listed))
        sections = {size: [n for n in listed if len(n) == size] for size in range(1, longest + 1)}
        lines = ["\\data\\", *(f"ngram {size}={len(ngrams)}" for size, ngrams in sections.items())]
        for size, ngrams in sections.items():
            lines += ["", f"\\{size}-grams:"]
            for ngram in ngrams:
                score = NEVER if ngram == (START,) else math.log10(self.probability(ngram))
                lines.append(f"{score:.6f}\t{' '.join(ngram)}")
                if size < longest and ngram in self.backoffs:
                    lines[-1] += f"\t{math.log10(self.backoffs[ngram]):.6f}"
        write_lines(path, [*lines, "", "\\end\\"])

    def _ngrams(self, sentence: Sequence[str]) -> list[Ngram]:
        """Each word, and the sentence's end, with its history."""
        whole = START, *sentence, END
        return [whole[max(0, end - self.order) : end] for end in range(2, len(whole) + 1)]


def _discounts(counts: Iterable[int]) -> Sequence[float]:
    """What is taken from a count of 1, of 2, and of 3 or more."""
    seen = Counter(counts)
    if not all(seen[count] for count in (1, 2, 3, 4)):
        return FALLBACK_DISCOUNTS
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    found = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return found if min(found) > 0 else FALLBACK_DISCOUNTS
