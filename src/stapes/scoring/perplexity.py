"""Perplexity per token and per word, from a language model's log-probability for each sentence."""

import math
from collections.abc import Iterator, Mapping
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

NATS, TOKENS, WORDS, UNKNOWN, UNKNOWN_CHARACTERS = range(5)  # the columns of `read_table`
# For each unit, the names of its perplexity and of its count.
UNITS = {"token": ("perplexity", "tokens"), "word": ("word_perplexity", "words")}


def score_line(log_probability: float, tokens: int, unknown: int, characters: int) -> str:
    """Format what follows the id in a file of scores.

    `tokens` counts the sentence's end too. `unknown` of them are `<unk>`, for these `characters`.
    """
    return f"{log_probability:.5f} {tokens} {unknown}" + (f" {characters}" if characters else "")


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
    metrics |= {"unknown": int(table[:, UNKNOWN].sum()), "utterances": len(table)}
    return metrics | {"unknown_characters": int(table[:, UNKNOWN_CHARACTERS].sum())}


def by_sentence(references: Path, scores: Path) -> Iterator[dict[str, object]]:
    """Yield each sentence's id and text, with its log-probability and its perplexity per token."""
    texts = read_transcripts(references).texts
    for key, (score, tokens, _, characters) in read_scores(scores).items():
        perplexity = round(math.exp(min(-score / tokens, 700)), 4)
        row = {"id": key, "text": texts[key], "log_probability": score, "tokens": tokens}
        yield row | {"perplexity": perplexity, "unknown_characters": characters}


def read_table(references: Path, scores: Path, rules: Rules) -> Table:
    """Return a (sentences, 5) table: nats, tokens, words, and unknown tokens and characters."""
    texts = TranscriptFile(references, columns=rules.columns).transcripts().texts
    lines, normalise = (
        read_scores(scores),
        normaliser(rules.normalisation.references, texts.values()),
    )
    require_pairs(texts, lines, references, scores)
    log_probabilities, tokens, *unknown = np.array([lines[key] for key in texts]).T
    words = np.array([len(normalise(text).split()) + 1 for text in texts.values()])
    return np.column_stack([-log_probabilities, tokens, words, *unknown])


def read_scores(file: Path) -> dict[str, tuple[float, int, int, int]]:
    """Read the arguments of each sentence's `score_line`, by id."""
    return {key: _parse(file, key, line) for key, line in read_transcripts(file).texts.items()}


def _parse(file: Path, key: str, line: str) -> tuple[float, int, int, int]:
    try:
        score, tokens, unknown, *rest = line.split()
        [characters] = map(int, rest or ["0"])
        if -math.inf < float(score) <= 0 <= int(unknown) < int(tokens) and characters >= 0:
            return float(score), int(tokens), int(unknown), characters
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
    if characters := metrics.get("unknown_characters"):
        unknown += f", for {characters} unknown characters"
    return f"perplexity {', and '.join(perplexities)}{unknown}"
