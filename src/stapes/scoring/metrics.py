"""The kinds of score."""

from collections.abc import Mapping
from typing import Any

from stapes.scoring import bleu, perplexity, wer

SUMMARIES = {"wer": wer.summarise, "bleu": bleu.summarise, "perplexity": perplexity.summarise}


def kind_of(metrics: Mapping[str, Any]) -> str:
    return next(kind for kind in SUMMARIES if kind in metrics)


def summarise(metrics: Mapping[str, Any]) -> str:
    return SUMMARIES[kind_of(metrics)](metrics)
