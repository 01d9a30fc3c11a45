"""python -m benchmarks.kneser_ney MODEL DATA SPLIT [ARPA]: an n-gram model beside a neural one.

It is interpolated modified Kneser-Ney (Chen and Goodman, 1998) of order 3, on the same training
sentences in the same tokens. With ARPA, it is also written there.
"""

import math
import sys
from pathlib import Path

from stapes.bundle import Bundle
from stapes.corpus.documents import documents
from stapes.corpus.manifest import read_split
from stapes.search.kneser_ney import KneserNey

if __name__ == "__main__":
    model, data, split, *arpa = sys.argv[1:]
    bundle = Bundle.load(model)
    tokens = bundle.blueprint.tokenizer.tokens
    train, held_out = (read_split(Path(data), name) for name in ("train", split))
    known, unknown = (
        [[tokens[token] for token in row] for row in bundle.encode([u.text for u in own])]
        for own in (train, held_out)
    )
    ngrams = KneserNey(known, tokens[1:], order=3)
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
