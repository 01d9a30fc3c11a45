"""Perplexity, from a language model's score for each sentence."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stapes.errors import StapesError
from stapes.scoring.bootstrap import Table, resampled_totals
from stapes.scoring.normalisation import normaliser
from stapes.scoring.rules import Rules
from stapes.scoring.transcripts import TranscriptFile, read_transcripts, require_pairs

UNITS = {"token": ("perplexity", "tokens"), "word": ("word_perplexity", "words")}


def score_line(log_probability: float, tokens: int, unknown: int) -> str:
    """What follows the id in a file of scores. The tokens include the sentence's end."""
    return f"{log_probability:.5f} {tokens} {unknown}"


def measure(references: Path, scores: Path, rules: Rules) -> dict[str, Any]:
    """A sentence's end counts as a token and as a word. The intervals resample sentences."""
    table = read_table(references, scores, rules)
    totals = resampled_totals(table)

    metrics: dict[str, Any] = {}
    for column, (name, count) in enumerate(UNITS.values(), 1):
        mean = table[:, 0].sum() / table[:, column].sum()
        low, high = np.percentile(totals[:, 0] / totals[:, column], [2.5, 97.5])
        for key, nats in ((name, mean), (f"{name}_low", low), (f"{name}_high", high)):
            metrics[key] = round(math.exp(min(nats, 700)), 4)  # a float ends just above that
        metrics[count] = int(table[:, column].sum())
    return metrics | {"unknown": int(table[:, 3].sum()), "utterances": len(table)}


def read_table(references: Path, scores: Path, rules: Rules) -> Table:
    """Each sentence's nats, tokens, words and unknown tokens."""
    texts = TranscriptFile(references, columns=rules.columns).transcripts().texts
    lines, normalise = (
        read_scores(scores),
        normaliser(rules.normalisation.references, texts.values()),
    )
    require_pairs(texts, lines, references, scores)
    rows = np.array([lines[key] for key in texts])
    words = np.array([len(normalise(text).split()) + 1 for text in texts.values()])
    return np.column_stack([-rows[:, 0], rows[:, 1], words, rows[:, 2]])


def read_scores(file: Path) -> dict[str, tuple[float, int, int]]:
    return {key: _parse(file, key, line) for key, line in read_transcripts(file).texts.items()}


def _parse(file: Path, key: str, line: str) -> tuple[float, int, int]:
    try:
        score, tokens, unknown = line.split()
        if -math.inf < float(score) <= 0 <= int(unknown) < int(tokens):
            return float(score), int(tokens), int(unknown)
    except ValueError:
        pass
    raise StapesError(
        f"{file}: {key} has '{line[:60]}'. Write a natural log-probability, the number of tokens "
        "with the end, and the number of unknown ones, as `stapes decode` does."
    )


def summarise(metrics: Mapping[str, Any]) -> str:
    each = (
        f"{metrics[name]:.2f} a {unit} (95% interval {metrics[f'{name}_low']:.2f} to "
        f"{metrics[f'{name}_high']:.2f}) on {metrics[count]} {count}"
        for unit, (name, count) in UNITS.items()
    )
    unknown = f"; {metrics['unknown']} tokens are <unk>" if metrics["unknown"] else ""
    return f"perplexity {', and '.join(each)}{unknown}"
