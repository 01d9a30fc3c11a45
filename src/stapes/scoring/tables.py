"""Every metric in the form that the paired test needs: counts for each utterance, and a formula."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stapes.scoring import audio, bleu, perplexity
from stapes.scoring.bootstrap import Score, Table
from stapes.scoring.comparison import Comparison
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO
from stapes.scoring.perplexity import NATS, WORDS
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
    """A metric's counts for each utterance, and the function that scores their sums."""

    table: Table  # (utterances, counts), in the order of the references
    score: Score


def counted(name: str, references: Path, hypotheses: Path, rules: Rules) -> Counted:
    """Compute the counts behind the metric `name`, which is one of the keys of `TITLES`."""
    if name == "bleu":
        reference_texts, hypothesis_texts = bleu.columns(
            bleu.read_pairs(references, hypotheses, rules)
        )
        return Counted(
            *bleu.statistics(
                bleu.scorers(reference_texts)["bleu"], reference_texts, hypothesis_texts
            )
        )
    if name == "word_perplexity":  # the perplexity per token would depend on the tokenizer
        table = perplexity.read_table(references, hypotheses, rules)[:, [NATS, WORDS]]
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
