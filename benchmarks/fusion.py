"""python -m benchmarks.fusion MODEL LM DATA [SETTING ...]: what a language model does for a search.

Its weight and the length bonus are chosen on the dev set, the smallest among equals. Only that
choice decodes the test set. The search without a language model has its bonus chosen likewise.
"""

import sys
from itertools import product
from pathlib import Path

from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.inference.sets import decode_set
from stapes.scoring.alignment import Alignment
from stapes.scoring.wer import Counts

WEIGHTS, BONUSES = (0.1, 0.2, 0.4, 0.7), (0, 1, 2)


def error_rates(bundle: Bundle, searches: list[dict], data: Path, split: str) -> list[float]:
    utterances = read_split(data, split)
    recognisers = {str(at): bundle.recogniser(**own) for at, own in enumerate(searches)}
    found = decode_set(bundle, recognisers, utterances)
    return [
        Counts.of(Alignment.of(u.text, found[u.id][name][0][0]) for u in utterances).rate
        for name in recognisers
    ]


if __name__ == "__main__":
    model, lm, data, *rest = sys.argv[1:]
    bundle = Bundle.load(model)
    fixed = {change.key[-1]: change.value for change in parse_overrides(rest, "settings")}
    grids = {"none": [{"length_bonus": bonus} for bonus in BONUSES]}
    for use in ("fusion", "rescoring"):
        grids[use] = [
            {"lm": lm, "lm_use": use, "lm_weight": weight, "length_bonus": bonus}
            for weight, bonus in product(WEIGHTS, BONUSES)
        ]
    for name, grid in grids.items():
        rates = error_rates(bundle, [fixed | own for own in grid], Path(data), "dev")
        best = grid[rates.index(min(rates))]
        [test] = error_rates(bundle, [fixed | best], Path(data), "test")
        print(
            f"{name}: weight {best.get('lm_weight', 0)}, bonus {best['length_bonus']}: "
            f"dev WER {min(rates):.2f}, test WER {test:.2f}"
        )
