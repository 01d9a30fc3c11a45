"""The kinds of score."""

from collections.abc import Mapping
from typing import Any

from stapes.scoring import bleu, perplexity, wer
from stapes.scoring.normalisation import Normalisation, describe

OF_AUDIO = ("mcd", "mel_mae", "si_sdr")
AUDIO_TITLES = {
    "mcd": "mel-cepstral distortion, dB",
    "stopped": "stopped by itself, %",
    "length": "length, % of the recording's",
    "mel_mae": "log-mel MAE",
    "mel_mse": "log-mel MSE",
    "si_sdr": "SI-SDR, dB",
    "si_sdr_before": "SI-SDR before, dB",
    "si_sdr_gain": "SI-SDR gain, dB",
    "stoi": "STOI",
    "stoi_before": "STOI before",
    "stoi_gain": "STOI gain",
    "wer": "a recogniser's WER, %",
}


def _summarise_audio(metrics: Mapping[str, Any]) -> str:
    each = (
        f"{title}: {metrics[name]:.4g} ({metrics[f'{name}_low']:.4g} to "
        f"{metrics[f'{name}_high']:.4g})"
        for name, title in AUDIO_TITLES.items()
        if name in metrics
    )
    head = f"{metrics['utterances']} utterances at {metrics['sample_rate']} Hz, with 95% intervals"
    return "\n          ".join([head, *each])


SUMMARIES = {
    **dict.fromkeys(OF_AUDIO, _summarise_audio),  # first, as their scores may include a WER
    "wer": wer.summarise,
    "bleu": bleu.summarise,
    "perplexity": perplexity.summarise,
}


def kind_of(metrics: Mapping[str, Any]) -> str:
    return next(kind for kind in SUMMARIES if kind in metrics)


def summarise(metrics: Mapping[str, Any]) -> str:
    """The score, and then a line for each thing that its reader must know of it."""
    return "\n  ".join([SUMMARIES[kind_of(metrics)](metrics), *remarks(metrics)])


def remarks(metrics: Mapping[str, Any]) -> list[str]:
    """Sentences on how much of its set a score is of, and on what was done to the texts."""
    said = []
    for whose, scores in [("the set", metrics), *metrics.get("subsets", {}).items()]:
        if rejected := scores.get("rejected"):
            scored, whole = scores["utterances"], scores["utterances"] + rejected
            said.append(
                f"Only {scored:,} of {whose}'s {whole:,} utterances are scored: prepare rejected "
                f"{rejected:,}, which rejected.jsonl lists."
            )
    if applied := describe(Normalisation(**metrics.get("normalisation", {}))):
        said.append(applied)
    return said
