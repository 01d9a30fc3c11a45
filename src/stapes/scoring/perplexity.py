"""Perplexity per token and per word, from a language model's log-probability for each sentence."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stapes.errors import StapesError
from stapes.scoring.bootstrap import Table, resampled_totals
from stapes.scoring.normalisation import normaliser
from stapes.scoring.rules import Rules
from stapes.scoring.transcripts import TranscriptFile, read_transcripts, require_pairs

if TYPE_CHECKING:  # `stapes score` starts without pydantic
    from pydantic import JsonValue

NATS, TOKENS, WORDS, UNKNOWN = range(4)  # the columns of `read_table`
# For each unit, the names of its perplexity and of its count.
UNITS = {"token": ("perplexity", "tokens"), "word": ("word_perplexity", "words")}


def score_line(log_probability: float, tokens: int, unknown: int) -> str:
    """Format what follows the id in a file of scores. `tokens` counts the sentence's end too."""
    return f"{log_probability:.5f} {tokens} {unknown}"


def measure(references: Path, scores: Path, rules: Rules) -> "dict[str, JsonValue]":
    """Compute the perplexity per token and per word, with 95% intervals over sentences.

    The end of a sentence counts as one token and as one word.

    Args:
        references: The sentences.
        scores: A line for each sentence, with its id and its `score_line`.
        rules: How the sentences are read and normalised before their words are counted.
    """
    table = read_table(references, scores, rules)
    totals = resampled_totals(table)

    metrics: dict[str, JsonValue] = {}
    for column, (name, count) in zip((TOKENS, WORDS), UNITS.values(), strict=True):
        mean = table[:, NATS].sum() / table[:, column].sum()
        low, high = np.percentile(totals[:, NATS] / totals[:, column], [2.5, 97.5])
        for key, nats in ((name, mean), (f"{name}_low", low), (f"{name}_high", high)):
            metrics[key] = round(math.exp(min(nats, 700)), 4)  # exp overflows just above 700
        metrics[count] = int(table[:, column].sum())
    return metrics | {"unknown": int(table[:, UNKNOWN].sum()), "utterances": len(table)}


def read_table(references: Path, scores: Path, rules: Rules) -> Table:
    """Return a (sentences, 4) table: negative log-probability, tokens, words and unknown tokens."""
    texts = TranscriptFile(references, columns=rules.columns).transcripts().texts
    lines, normalise = (
        read_scores(scores),
        normaliser(rules.normalisation.references, texts.values()),
    )
    require_pairs(texts, lines, references, scores)
    log_probabilities, tokens, unknown = np.array([lines[key] for key in texts]).T
    words = np.array([len(normalise(text).split()) + 1 for text in texts.values()])
    return np.column_stack([-log_probabilities, tokens, words, unknown])


def read_scores(file: Path) -> dict[str, tuple[float, int, int]]:
    """Read each sentence's log-probability and its numbers of tokens and unknown tokens, by id."""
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


def summarise(metrics: Mapping[str, object]) -> str:
    """Describe the result of `measure` in one line."""
    perplexities = (
        f"{metrics[name]:.2f} a {unit} (95% interval {metrics[f'{name}_low']:.2f} to "
        f"{metrics[f'{name}_high']:.2f}) on {metrics[count]} {count}"
        for unit, (name, count) in UNITS.items()
    )
    unknown = f"; {metrics['unknown']} tokens are <unk>" if metrics["unknown"] else ""
    return f"perplexity {', and '.join(perplexities)}{unknown}"
