"""Scores of audio that a model made: means over the utterances, with their intervals."""

import math
from pathlib import Path
from typing import Any

import numpy as np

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

Pairs = dict[str, tuple[Recording, Recording]]


def read_pairs(references: Path, hypotheses: Path) -> Pairs:
    ours, theirs = read_recordings(references), read_recordings(hypotheses)
    require_pairs(ours, theirs, references, hypotheses)
    return {key: (ours[key], theirs[key]) for key in ours}


def measure(kind: str, references: Path, hypotheses: Path) -> dict[str, Any]:
    pairs = read_pairs(references, hypotheses).values()
    rows, metrics = [measure_one(kind, *pair) for pair in pairs], dict[str, float]()
    for name in AUDIO_TITLES:
        if values := [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]:
            low, high = _share_interval(values) if name == "stopped" else _mean_interval(values)
            metrics |= {name: float(np.mean(values)), f"{name}_low": low, f"{name}_high": high}
    metrics["sample_rate"] = min(row["sample_rate"] for row in rows)
    if all(said.text is not None and made.heard is not None for said, made in pairs):
        plain = Normaliser(TextSettings(case="lower", punctuation="remove"))
        texts = ((plain(said.text or ""), plain(made.heard or "")) for said, made in pairs)
        aligned = [Alignment.of(said, heard) for said, heard in texts]
        errors, words = [a.errors for a in aligned], [a.words for a in aligned]
        low, high = bootstrap_interval(errors, words)
        metrics |= {"wer": 100 * sum(errors) / max(sum(words), 1), "wer_low": low, "wer_high": high}
        metrics["words"] = sum(words)
    return {name: round(value, 4) for name, value in metrics.items()} | {"utterances": len(rows)}


def measure_one(kind: str, reference: Recording, hypothesis: Recording) -> dict[str, float]:
    """At the hypothesis's sample rate."""
    made, rate = read_clip(hypothesis.clip)
    truth = resample(*read_clip(reference.clip), rate)
    if not len(truth):
        raise StapesError(f"{reference.clip.path}: has no samples there. Check the reference.")
    if kind == "mcd":
        return {
            "mcd": signals.cepstral_distortion(truth, made, rate),
            "stopped": math.nan if hypothesis.stopped is None else 100.0 * hypothesis.stopped,
            "sample_rate": rate,
            "length": 100 * len(made) / len(truth),
        }

    def in_step(samples: Samples, path: object) -> Samples:
        if abs(len(samples) - len(truth)) > rate // 10:
            raise StapesError(
                f"{path}: lasts {len(samples) / rate:.2f} s, and its reference "
                f"{len(truth) / rate:.2f}. For speech with its own timing, use --metric mcd."
            )
        return fitted(samples, len(truth))

    made = in_step(made, hypothesis.clip.path)
    row = {"sample_rate": rate, "stoi": signals.stoi(truth, made, rate)}
    if kind == "mel_mae":
        row["mel_mae"], row["mel_mse"] = signals.mel_errors(truth, made, rate)
        return row
    row["si_sdr"] = signals.si_sdr(truth, made)
    if hypothesis.input:
        noisy = in_step(resample(*read_clip(hypothesis.input), rate), hypothesis.input.path)
        before = {"si_sdr": signals.si_sdr(truth, noisy), "stoi": signals.stoi(truth, noisy, rate)}
        for name, value in before.items():
            row |= {f"{name}_before": value, f"{name}_gain": row[name] - value}
    return row


def _mean_interval(values: list[float]) -> tuple[float, float]:
    low, high = np.percentile(resampled_totals(np.array(values)) / len(values), [2.5, 97.5])
    return float(low), float(high)


def _share_interval(percents: list[float]) -> tuple[float, float]:
    """Wilson's. Resampling would give no width to a share of 100%."""
    share, spread = np.mean(percents) / 100, 1.96**2 / len(percents)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (100 * (share + spread / 2 + side * half) / (1 + spread) for side in (-1, 1))
    return float(low), float(high)
