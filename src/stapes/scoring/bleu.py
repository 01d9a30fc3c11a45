"""BLEU and chrF, by sacreBLEU, with their intervals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stapes.errors import StapesError
from stapes.scoring.bootstrap import Score, Table, resampled_totals
from stapes.scoring.normalisation import normaliser
from stapes.scoring.pairing import Paired, read_paired
from stapes.scoring.rules import Rules, prepared_split
from stapes.scoring.units import UNITS

Pairs = dict[str, tuple[str, str | None]]  # by id, the reference and any hypothesis


def read_pairs(references: Path, hypotheses: Path, rules: Rules) -> Pairs:
    """A manifest gives its translations."""
    return _normalised(_paired(references, hypotheses, rules), rules)


def _paired(references: Path, hypotheses: Path, rules: Rules) -> Paired:
    paired = read_paired(
        references, hypotheses, rules.pair_by, rules.columns, may_be_sentences=True
    )
    found = paired.references
    if not found.translations and prepared_split(references):
        raise StapesError(f"{references}: has no translations. Add them to the corpus.")
    if not any(text.strip() for text in (found.translations or found.texts).values()):
        raise StapesError(f"{references}: has no words. Write a sentence on each line.")
    return paired


def _normalised(paired: Paired, rules: Rules) -> Pairs:
    wanted, given = paired.references.translations or paired.references.texts, paired.hypotheses
    applied = rules.normalisation
    said = normaliser(applied.references, wanted.values())
    heard = normaliser(applied.hypotheses, wanted.values())
    return {
        key: (said(text), heard(given[key]) if key in given else None)
        for key, text in wanted.items()
    }


def measure(references: Path, hypotheses: Path, rules: Rules) -> dict[str, Any]:
    paired = _paired(references, hypotheses, rules)
    wanted, given = columns(pairs := _normalised(paired, rules))
    metrics: dict[str, Any] = {}
    for name, scorer in scorers(wanted).items():
        # Its own interval is symmetric, and seeded by the environment.
        table, score = statistics(scorer, wanted, given)
        low, high = np.percentile(list(map(score, resampled_totals(table))), [2.5, 97.5])
        for suffix, value in (("", score(table.sum(0))), ("_low", low), ("_high", high)):
            metrics[name + suffix] = round(float(value), 4)
        metrics[f"{name}_signature"] = str(scorer.get_signature())
    if paired.by_line:
        metrics["paired_by"] = "line"
    missing = sum(hypothesis is None for _, hypothesis in pairs.values())
    return metrics | {"utterances": len(pairs), "missing": missing}


def columns(pairs: Pairs) -> tuple[list[str], list[str]]:
    return [pair[0] for pair in pairs.values()], [pair[1] or "" for pair in pairs.values()]


def scorers(wanted: list[str]) -> dict[str, Any]:
    """References that are mostly Chinese or Japanese are cut by sacreBLEU's `zh` rules."""
    from sacrebleu import BLEU, CHRF

    words = [word for text in wanted for word in text.split()]
    unspaced = len(UNITS["mixed"](words)) > 2 * len(words)
    return {"bleu": BLEU(tokenize="zh" if unspaced else "13a", force=True), "chrf": CHRF()}


def statistics(scorer: Any, wanted: list[str], given: list[str]) -> tuple[Table, Score]:
    table = np.array(scorer._extract_corpus_statistics(given, [wanted]))
    return table, lambda sums: scorer._compute_score_from_stats(sums.tolist()).score


def summarise(metrics: Mapping[str, Any]) -> str:
    each = (
        f"{title} {metrics[name]:.2f} (95% interval {metrics[f'{name}_low']:.2f} to "
        f"{metrics[f'{name}_high']:.2f})"
        for name, title in (("bleu", "BLEU"), ("chrf", "chrF"))
    )
    missing = f"; {metrics['missing']} had no hypothesis" if metrics["missing"] else ""
    pairing = ", line by line" if metrics.get("paired_by") == "line" else ""
    return f"{' and '.join(each)} on {metrics['utterances']} sentences{pairing}{missing}"
