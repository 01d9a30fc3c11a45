"""Describing a set's scores in words, whatever their kind.

A set's scores are the JSON object that `metrics.json` has under the set's name.
"""

from collections.abc import Mapping

from stapes.scoring import bleu, perplexity, wer
from stapes.scoring.normalisation import describe, normalisation_of

OF_AUDIO = ("mcd", "mel_mae", "si_sdr")  # the kinds of score whose hypotheses are audio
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


def _summarise_audio(metrics: Mapping[str, object]) -> str:
    lines = (
        f"{title}: {metrics[name]:.4g} ({metrics[f'{name}_low']:.4g} to "
        f"{metrics[f'{name}_high']:.4g})"
        for name, title in AUDIO_TITLES.items()
        if name in metrics
    )
    head = f"{metrics['utterances']} utterances at {metrics['sample_rate']} Hz, with 95% intervals"
    return "\n          ".join([head, *lines])


SUMMARIES = {
    **dict.fromkeys(OF_AUDIO, _summarise_audio),  # first, as their scores may include a WER
    "wer": wer.summarise,
    "bleu": bleu.summarise,
    "perplexity": perplexity.summarise,
}


def kind_of(metrics: Mapping[str, object]) -> str:
    """Return the main metric of a set's scores: one of the keys of `SUMMARIES`."""
    return next(kind for kind in SUMMARIES if kind in metrics)


def compared_by(metrics: Mapping[str, object]) -> str:
    """Return the metric to compare models by on a set, such as `wer` or `bleu`.

    For text without spaces between words, such as Chinese, WER says little, so it is the mixed
    error rate. For a language model it is the perplexity per word.
    """
    kind, words, units = kind_of(metrics), metrics.get("words"), metrics.get("mixed_units")
    if kind == "wer" and isinstance(words, int) and isinstance(units, int) and units > 1.5 * words:
        return "mer"
    return "word_perplexity" if kind == "perplexity" else kind


def summarise(metrics: Mapping[str, object]) -> str:
    """Return a set's scores as text for the terminal, followed by their `remarks`."""
    return "\n  ".join([SUMMARIES[kind_of(metrics)](metrics), *remarks(metrics)])


def remarks(metrics: Mapping[str, object]) -> list[str]:
    """Return sentences on the rows that a score leaves out, and on the text normalisation."""
    sentences = []
    for name, scores in [("the set", metrics), *wer.subsets_of(metrics).items()]:
        scored, rejected = scores.get("utterances"), scores.get("rejected")
        if rejected and isinstance(scored, int) and isinstance(rejected, int):
            total = scored + rejected
            sentences.append(
                f"Only {scored:,} of {name}'s {total:,} utterances are scored: prepare rejected "
                f"{rejected:,}, which rejected.jsonl lists."
            )
    if applied := describe(normalisation_of(metrics)):
        sentences.append(applied)
    return sentences
