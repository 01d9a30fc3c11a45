"""python -m benchmarks.hotwords MODEL DATA SPLIT [SETTING ...]: what hotwords do for rare words.

The list is every word of several letters that the training set has fewer than RARE times, so
it is made without looking at the split, and many of its words never occur there.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.inference.sets import decode_set
from stapes.scoring.alignment import Alignment

RARE = 20


class Outcome(NamedTuple):
    rare_said: int
    rare_found: int
    other_said: int
    other_errors: int  # every error but a missed rare word, so false alarms count here


def measure(model: Path, data: Path, split: str, **settings: object) -> dict[str, Outcome]:
    counts = Counter(word for u in read_split(data, "train") for word in u.text.split())
    rare = sorted(word for word, count in counts.items() if count < RARE and len(word) > 1)
    bundle, utterances = Bundle.load(model), list(read_split(data, split))
    searches = {"without": [], f"with {len(rare)} hotwords": rare}
    recognisers = {
        name: bundle.recogniser(hotwords=own, **settings) for name, own in searches.items()
    }
    found = decode_set(bundle, recognisers, utterances)
    outcomes = {}
    for name in searches:
        pairs = [p for u in utterances for p in Alignment.of(u.text, found[u.id][name][0][0]).pairs]
        hits = [said == heard for said, heard in pairs if said in rare]
        others = [(said, heard) for said, heard in pairs if said not in rare]
        said, errors = sum(bool(s) for s, _ in others), sum(s != h for s, h in others)
        outcomes[name] = Outcome(len(hits), sum(hits), said, errors)
    return outcomes


if __name__ == "__main__":
    model, data, split, *rest = sys.argv[1:]
    changes = {change.key[-1]: change.value for change in parse_overrides(rest, "settings")}
    for name, outcome in measure(Path(model), Path(data), split, **changes).items():
        print(
            f"{name}: found {outcome.rare_found} of {outcome.rare_said} rare words, with "
            f"{outcome.other_errors} errors in the other {outcome.other_said}"
        )
