"""BLEU and chrF, computed by sacreBLEU, with 95% bootstrap intervals."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stapes.errors import StapesError
from stapes.scoring.bootstrap import Score, Table, resampled_totals
from stapes.scoring.normalisation import normaliser
from stapes.scoring.pairing import Paired, read_paired
from stapes.scoring.rules import Rules, prepared_split
from stapes.scoring.units import UNITS

if TYPE_CHECKING:  # `stapes score` starts without these
    from pydantic import JsonValue
    from sacrebleu.metrics.base import Metric

Pairs = dict[str, tuple[str, str | None]]  # by id, the reference and its hypothesis, if it has one


def read_pairs(references: Path, hypotheses: Path, rules: Rules) -> Pairs:
    """Read, pair and normalise two files. A manifest's translations are its references."""
    return _normalised(_paired(references, hypotheses, rules), rules)


def _paired(references: Path, hypotheses: Path, rules: Rules) -> Paired:
    paired = read_paired(
        references, hypotheses, rules.pair_by, rules.columns, may_be_sentences=True
    )
    transcripts = paired.references
    if not transcripts.translations and prepared_split(references):
        raise StapesError(f"{references}: has no translations. Add them to the corpus.")
    if not any(text.strip() for text in (transcripts.translations or transcripts.texts).values()):
        raise StapesError(f"{references}: has no words. Write a sentence on each line.")
    return paired


def _normalised(paired: Paired, rules: Rules) -> Pairs:
    references, hypotheses = (
        paired.references.translations or paired.references.texts,
        paired.hypotheses,
    )
    applied = rules.normalisation
    normalise_reference = normaliser(applied.references, references.values())
    normalise_hypothesis = normaliser(applied.hypotheses, references.values())
    return {
        key: (
            normalise_reference(text),
            normalise_hypothesis(hypotheses[key]) if key in hypotheses else None,
        )
        for key, text in references.items()
    }


def measure(references: Path, hypotheses: Path, rules: Rules) -> "dict[str, JsonValue]":
    """Compute corpus-level BLEU and chrF.

    Returns:
        `bleu` and `chrf`, each with `NAME_low`, `NAME_high` and sacreBLEU's `NAME_signature`; and
            the numbers of `utterances` and of `missing` hypotheses.
    """
    paired = _paired(references, hypotheses, rules)
    reference_texts, hypothesis_texts = columns(pairs := _normalised(paired, rules))
    metrics: dict[str, JsonValue] = {}
    for name, scorer in scorers(reference_texts).items():
        # sacreBLEU's own interval is not used: it is symmetric, and seeded by the environment.
        table, score = statistics(scorer, reference_texts, hypothesis_texts)
        low, high = np.percentile(list(map(score, resampled_totals(table))), [2.5, 97.5])
        for suffix, value in (("", score(table.sum(0))), ("_low", low), ("_high", high)):
            metrics[name + suffix] = round(float(value), 4)
        metrics[f"{name}_signature"] = str(scorer.get_signature())
    if paired.by_line:
        metrics["paired_by"] = "line"
    missing = sum(hypothesis is None for _, hypothesis in pairs.values())
    return metrics | {"utterances": len(pairs), "missing": missing}


def columns(pairs: Pairs) -> tuple[list[str], list[str]]:
    """Return the references and the hypotheses as two lists. A missing hypothesis is empty."""
    references = [reference for reference, _ in pairs.values()]
    return references, [hypothesis or "" for _, hypothesis in pairs.values()]


def scorers(references: list[str]) -> "dict[str, Metric]":
    """Return sacreBLEU's two metrics, with its `zh` tokenizer for Chinese or Japanese text."""
    from sacrebleu import BLEU, CHRF

    words = [word for text in references for word in text.split()]
    unspaced = len(UNITS["mixed"](words)) > 2 * len(words)
    return {"bleu": BLEU(tokenize="zh" if unspaced else "13a", force=True), "chrf": CHRF()}


def statistics(
    scorer: "Metric", references: list[str], hypotheses: list[str]
) -> tuple[Table, Score]:
    """Return each sentence's n-gram counts, and the function that scores their sums."""
    table = np.array(scorer._extract_corpus_statistics(hypotheses, [references]))
    return table, lambda sums: scorer._compute_score_from_stats(sums.tolist()).score


def summarise(metrics: Mapping[str, object]) -> str:
    """Describe the result of `measure` in one line."""
    scores = (
        f"{title} {metrics[name]:.2f} (95% interval {metrics[f'{name}_low']:.2f} to "
        f"{metrics[f'{name}_high']:.2f})"
        for name, title in (("bleu", "BLEU"), ("chrf", "chrF"))
    )
    missing = f"; {metrics['missing']} had no hypothesis" if metrics["missing"] else ""
    pairing = ", line by line" if metrics.get("paired_by") == "line" else ""
    return f"{' and '.join(scores)} on {metrics['utterances']} sentences{pairing}{missing}"
