"""python -m benchmarks.kneser_ney MODEL DATA SPLIT [ARPA]: an n-gram model beside a neural one.

It is interpolated modified Kneser-Ney (Chen and Goodman, 1998) of order 3, on the same training
sentences in the same tokens. With ARPA, it is also written there.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from stapes.bundle import Bundle
from stapes.corpus.documents import documents
from stapes.corpus.manifest import read_split
from stapes.io.files import write_lines

Ngram = tuple[str, ...]


class KneserNey:
    def __init__(self, sentences: Iterable[Sequence[str]], words: Sequence[str], order: int = 3):
        self.order, self.words = order, ["</s>", *words]
        counts: list[Counter[Ngram]] = [Counter() for _ in range(order + 1)]
        for sentence in sentences:
            for ngram in self._ngrams(sentence):
                counts[len(ngram)][ngram] += 1
        for size in range(order, 1, -1):  # a shorter n-gram counts the words that it follows
            counts[size - 1].update(ngram[1:] for ngram in counts[size])
        self.own: dict[Ngram, float] = {}
        self.rest: dict[Ngram, float] = defaultdict(float)  # what each history passes down
        for table in counts[1:]:
            discounts, totals = _discounts(table), Counter[Ngram]()
            for ngram, count in table.items():
                totals[ngram[:-1]] += count
            for ngram, count in table.items():
                discount = discounts[min(count, 3) - 1]
                self.own[ngram] = (count - discount) / totals[ngram[:-1]]
                self.rest[ngram[:-1]] += discount / totals[ngram[:-1]]

    def probability(self, ngram: Ngram) -> float:
        if not ngram:
            return 1 / len(self.words)
        return self.own.get(ngram, 0) + self.rest.get(ngram[:-1], 1) * self.probability(ngram[1:])

    def score(self, sentence: Sequence[str]) -> float:
        return sum(math.log(self.probability(ngram)) for ngram in self._ngrams(sentence))

    def write_arpa(self, path: Path) -> None:
        listed = dict.fromkeys([*((word,) for word in ("<s>", *self.words)), *self.own])
        sections = {
            size: [n for n in listed if len(n) == size] for size in range(1, self.order + 1)
        }
        lines = ["\\data\\", *(f"ngram {size}={len(own)}" for size, own in sections.items())]
        for size, own in sections.items():
            lines += ["", f"\\{size}-grams:"]
            for ngram in own:
                score = -99 if ngram == ("<s>",) else math.log10(self.probability(ngram))
                backoff = f"\t{math.log10(self.rest[ngram]):.6f}" if ngram in self.rest else ""
                lines.append(f"{score:.6f}\t{' '.join(ngram)}{backoff}")
        write_lines(path, [*lines, "", "\\end\\"])

    def _ngrams(self, sentence: Sequence[str]) -> list[Ngram]:
        whole = "<s>", *sentence, "</s>"
        return [whole[max(0, end - self.order) : end] for end in range(2, len(whole) + 1)]


def _discounts(counts: Counter[Ngram]) -> list[float]:
    """For counts of 1, 2, and 3 or more; where too few n-grams are rare, KenLM's fallback."""
    seen, fallback = Counter(counts.values()), [0.5, 1.0, 1.5]
    if not all(seen[count] for count in (1, 2, 3, 4)):
        return fallback
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    found = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return found if min(found) > 0 else fallback


if __name__ == "__main__":
    model, data, split, *arpa = sys.argv[1:]
    bundle = Bundle.load(model)
    tokens = bundle.blueprint.tokenizer.tokens
    train, held_out = (read_split(Path(data), name) for name in ("train", split))
    known, unknown = (
        [[tokens[token] for token in row] for row in bundle.encode([u.text for u in own])]
        for own in (train, held_out)
    )
    ngrams = KneserNey(known, tokens[1:])
    texts = [[held_out[at].text for at in document] for document in documents(held_out)]
    totals = {"Kneser-Ney trigram": sum(map(ngrams.score, unknown))}
    for context in ("sentence", "document"):
        scores = (bundle.score(document, context=context) for document in texts)
        totals[f"the model, by {context}"] = sum(map(sum, scores))
    count, words = (
        sum(len(row) + 1 for row in rows) for rows in (unknown, [u.text.split() for u in held_out])
    )
    for name, total in totals.items():
        print(
            f"{name}: {math.exp(-total / count):.2f} a token, {math.exp(-total / words):.1f} a word"
        )
    for path in arpa:
        ngrams.write_arpa(Path(path))
