"""Word error rate with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stapes.errors import StapesError
from stapes.scoring.alignment import Alignment
from stapes.scoring.transcripts import read_transcripts

RESAMPLES = 2000


@dataclass(frozen=True)
class Score:
    wer: float  # percent
    wer_low: float  # the 95% interval
    wer_high: float
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    missing: int  # utterances with no hypothesis line, scored as empty

    def __str__(self) -> str:
        missing = f"; {self.missing} utterances had no hypothesis" if self.missing else ""
        return (
            f"WER {self.wer:.2f}% (95% interval {self.wer_low:.2f} to {self.wer_high:.2f}) on "
            f"{self.words} words: {self.substitutions} substituted, {self.deletions} deleted, "
            f"{self.insertions} inserted{missing}"
        )


def align_all(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> dict[str, Alignment]:
    return {key: Alignment.of(text, hypotheses.get(key, "")) for key, text in references.items()}


def score_files(reference_file: Path, hypothesis_file: Path) -> Score:
    references, hypotheses = read_transcripts(reference_file), read_transcripts(hypothesis_file)
    if strangers := [key for key in hypotheses if key not in references]:
        raise StapesError(
            f"{hypothesis_file}: {len(strangers)} ids, such as '{strangers[0]}', are not in "
            f"{reference_file}. Use files of the same set, with the id first on each line."
        )
    alignments = list(align_all(references, hypotheses).values())
    errors, words = [a.errors for a in alignments], [a.words for a in alignments]
    if not sum(words):
        raise StapesError(f"{reference_file}: has no words. Write its lines as 'id some words'.")
    deletions = sum(alignment.deletions for alignment in alignments)
    insertions = sum(alignment.insertions for alignment in alignments)
    low, high = bootstrap_interval(errors, words)
    return Score(
        wer=round(100 * sum(errors) / sum(words), 4),
        wer_low=round(low, 4),
        wer_high=round(high, 4),
        words=sum(words),
        substitutions=sum(errors) - deletions - insertions,
        deletions=deletions,
        insertions=insertions,
        utterances=len(references),
        missing=len(references) - len(hypotheses),
    )


def bootstrap_interval(errors: Sequence[int], words: Sequence[int]) -> tuple[float, float]:
    """The 95% interval of the rate, resampling utterances (Bisani and Ney, 2004). Seeded."""
    # Utterances with equal counts are interchangeable, so only how many of each kind are drawn
    # matters. That keeps the cost flat however large the set is.
    kinds, sizes = np.unique(np.column_stack([errors, words]), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(errors), sizes / len(errors), RESAMPLES)
    totals = draws @ kinds
    low, high = np.percentile(100 * totals[:, 0] / np.maximum(totals[:, 1], 1), [2.5, 97.5])
    return float(low), float(high)
