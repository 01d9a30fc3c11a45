"""Each kind of score as counts for each utterance, and a function of their sums."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stapes.scoring import audio, bleu, perplexity
from stapes.scoring.bootstrap import Score, Table
from stapes.scoring.comparison import Comparison
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO
from stapes.scoring.rules import Rules

TITLES = {
    "wer": "WER",
    "mer": "mixed error rate",
    "bleu": "BLEU",
    "word_perplexity": "perplexity of a word",
}
TITLES |= {kind: AUDIO_TITLES[kind] for kind in OF_AUDIO}
HIGHER_IS_BETTER = ("bleu", "si_sdr")


class Counted(NamedTuple):
    table: Table  # in the order of the references
    score: Score


def counted(name: str, references: Path, hypotheses: Path, rules: Rules) -> Counted:
    """`name` is one of `TITLES`."""
    if name == "bleu":
        wanted, given = bleu.columns(bleu.read_pairs(references, hypotheses, rules))
        return Counted(*bleu.statistics(bleu.scorers(wanted)["bleu"], wanted, given))
    if name == "word_perplexity":  # that of a token depends on the vocabulary
        table = perplexity.read_table(references, hypotheses, rules)[:, [0, 2]]
        return Counted(table, lambda sums: math.exp(min(sums[0] / sums[1], 700)))
    if name in OF_AUDIO:
        pairs = audio.read_pairs(references, hypotheses).values()
        rows = [(audio.measure_one(name, *pair)[name], 1) for pair in pairs]
    else:
        comparison = Comparison(references, hypotheses, rules)
        aligned = comparison.alignments("word" if name == "wer" else "mixed")
        rows = [
            (100 * aligned[key].errors, aligned[key].words) for key in comparison.references.texts
        ]
    return Counted(np.array(rows, float), lambda sums: float(sums[0] / max(sums[1], 1)))
