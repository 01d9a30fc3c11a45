"""The kinds of score."""

from collections.abc import Mapping
from typing import Any

from stapes.scoring import audio, bleu, perplexity, wer

OF_AUDIO = audio.KINDS
SUMMARIES = {
    **dict.fromkeys(OF_AUDIO, audio.summarise),  # first, as their scores may include a WER
    "wer": wer.summarise,
    "bleu": bleu.summarise,
    "perplexity": perplexity.summarise,
}


def kind_of(metrics: Mapping[str, Any]) -> str:
    return next(kind for kind in SUMMARIES if kind in metrics)


def summarise(metrics: Mapping[str, Any]) -> str:
    return SUMMARIES[kind_of(metrics)](metrics)
