"""Scoring the audio that a TTS model, a vocoder or a denoiser made, with 95% intervals."""

import math
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from stapes.audio.reading import Samples, fitted, read_clip, resample
from stapes.errors import StapesError
from stapes.scoring import signals
from stapes.scoring.alignment import Alignment
from stapes.scoring.bootstrap import bootstrap_interval, resampled_totals
from stapes.scoring.metrics import AUDIO_TITLES
from stapes.scoring.recordings import Recording, read_recordings
from stapes.scoring.transcripts import require_pairs
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser

Pairs = dict[str, tuple[Recording, Recording]]  # by id, the reference and the hypothesis


def read_pairs(references: Path, hypotheses: Path) -> Pairs:
    """Read two lists of audio, which must have the same ids, and pair them."""
    reference_audio, hypothesis_audio = read_recordings(references), read_recordings(hypotheses)
    require_pairs(reference_audio, hypothesis_audio, references, hypotheses)
    return {key: (reference_audio[key], hypothesis_audio[key]) for key in reference_audio}


def measure(kind: str, references: Path, hypotheses: Path) -> dict[str, JsonValue]:
    """Score a list of generated audio against a list of references.

    Args:
        kind: `mcd` for speech with its own timing, `mel_mae` for a vocoder, or `si_sdr` for a
            denoiser.
        references: The list of reference audio, such as a manifest.
        hypotheses: The list of generated audio, as `stapes decode` writes it.

    Returns:
        The mean of each metric in `AUDIO_TITLES` that applies, with its interval as `NAME_low` and
            `NAME_high`; and `sample_rate` and `utterances`. `wer` is there if an ASR model has
            transcribed all the generated audio.
    """
    pairs = read_pairs(references, hypotheses).values()
    rows, metrics = [measure_one(kind, *pair) for pair in pairs], dict[str, float]()
    for name in AUDIO_TITLES:
        if values := [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]:
            low, high = _share_interval(values) if name == "stopped" else _mean_interval(values)
            metrics |= {name: float(np.mean(values)), f"{name}_low": low, f"{name}_high": high}
    metrics["sample_rate"] = min(row["sample_rate"] for row in rows)
    # Speech with no transcript, such as a piece of a long recording, has no WER.
    transcribed = [
        (reference.text, generated.heard) for reference, generated in pairs if reference.text
    ]
    if transcribed and all(heard is not None for _, heard in transcribed):
        normalise = Normaliser(TextSettings(case="lower", punctuation="remove"))
        aligned = [
            Alignment.of(normalise(text), normalise(heard or "")) for text, heard in transcribed
        ]
        errors, words = [a.errors for a in aligned], [a.words for a in aligned]
        low, high = bootstrap_interval(errors, words)
        metrics |= {"wer": 100 * sum(errors) / max(sum(words), 1), "wer_low": low, "wer_high": high}
        metrics["words"] = sum(words)
    return {**{name: round(value, 4) for name, value in metrics.items()}, "utterances": len(rows)}


def measure_one(kind: str, reference: Recording, hypothesis: Recording) -> dict[str, float]:
    """Return one utterance's metrics by name, computed at the hypothesis's sample rate."""
    generated, rate = read_clip(hypothesis.clip)
    target = resample(*read_clip(reference.clip), rate)
    if not len(target):
        raise StapesError(f"{reference.clip.path}: has no samples there. Check the reference.")
    if kind == "mcd":
        return {
            "mcd": signals.cepstral_distortion(target, generated, rate),
            "stopped": math.nan if hypothesis.stopped is None else 100.0 * hypothesis.stopped,
            "sample_rate": rate,
            "length": 100 * len(generated) / len(target),
        }

    def fit_to_reference(samples: Samples, path: object) -> Samples:
        if abs(len(samples) - len(target)) > rate // 10:
            raise StapesError(
                f"{path}: lasts {len(samples) / rate:.2f} s, and its reference "
                f"{len(target) / rate:.2f}. For speech with its own timing, use --metric mcd."
            )
        return fitted(samples, len(target))

    generated = fit_to_reference(generated, hypothesis.clip.path)
    row = {"sample_rate": rate, "stoi": signals.stoi(target, generated, rate)}
    if kind == "mel_mae":
        row["mel_mae"], row["mel_mse"] = signals.mel_errors(target, generated, rate)
        return row
    row["si_sdr"] = signals.si_sdr(target, generated)
    if hypothesis.input:
        noisy = fit_to_reference(
            resample(*read_clip(hypothesis.input), rate), hypothesis.input.path
        )
        before = {
            "si_sdr": signals.si_sdr(target, noisy),
            "stoi": signals.stoi(target, noisy, rate),
        }
        for name, value in before.items():
            row |= {f"{name}_before": value, f"{name}_gain": row[name] - value}
    return row


def _mean_interval(values: list[float]) -> tuple[float, float]:
    low, high = np.percentile(resampled_totals(np.array(values)) / len(values), [2.5, 97.5])
    return float(low), float(high)


def _share_interval(percents: list[float]) -> tuple[float, float]:
    """Wilson's 95% interval, in percent. A bootstrap would give a share of 100% no width."""
    share, spread = np.mean(percents) / 100, 1.96**2 / len(percents)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (100 * (share + spread / 2 + side * half) / (1 + spread) for side in (-1, 1))
    return float(low), float(high)
