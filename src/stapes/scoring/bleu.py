"""BLEU and chrF, by sacreBLEU, with their intervals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stapes.errors import StapesError, some_of
from stapes.scoring.bootstrap import Score, Table, resampled_totals
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.units import UNITS


def read_pairs(references: Path, hypotheses: Path) -> dict[str, tuple[str, str | None]]:
    """By id, the reference and any hypothesis. A manifest gives its translations."""
    found = read_transcripts(references)
    if (
        not found.translations
        and (references.parent / "corpus.json").exists()
        and references.suffix == ".jsonl"
    ):
        raise StapesError(f"{references}: has no translations. Add them to the corpus.")
    wanted, given = found.translations or found.texts, read_transcripts(hypotheses, True).texts
    if not any(wanted.values()):
        raise StapesError(f"{references}: has no words. Write its lines as 'id some words'.")
    if strangers := sorted(given.keys() - found.texts.keys()):
        raise StapesError(
            f"{hypotheses}: has ids that {references} lacks: {some_of(strangers)}. Start each line "
            "of both files with its id."
        )
    return {key: (text, given.get(key)) for key, text in wanted.items()}


def measure(references: Path, hypotheses: Path) -> dict[str, Any]:
    wanted, given = columns(pairs := read_pairs(references, hypotheses))
    metrics: dict[str, Any] = {}
    for name, scorer in scorers(wanted).items():
        # Its own interval is symmetric, and seeded by the environment.
        table, score = statistics(scorer, wanted, given)
        low, high = np.percentile(list(map(score, resampled_totals(table))), [2.5, 97.5])
        for suffix, value in (("", score(table.sum(0))), ("_low", low), ("_high", high)):
            metrics[name + suffix] = round(float(value), 4)
        metrics[f"{name}_signature"] = str(scorer.get_signature())
    missing = sum(hypothesis is None for _, hypothesis in pairs.values())
    return metrics | {"utterances": len(pairs), "missing": missing}


def columns(pairs: Mapping[str, tuple[str, str | None]]) -> tuple[list[str], list[str]]:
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
    return f"{' and '.join(each)} on {metrics['utterances']} sentences{missing}"
