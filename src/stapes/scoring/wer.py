"""Error rates with their intervals."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from stapes.errors import StapesError
from stapes.scoring.alignment import Alignment
from stapes.scoring.bootstrap import bootstrap_interval
from stapes.scoring.comparison import Comparison

# For each unit, the names of its rate and of its count.
NAMES = {"word": ("wer", "words"), "char": ("cer", "characters"), "mixed": ("mer", "mixed_units")}
FEW_UTTERANCES = 20  # resampling fewer shows too little of how errors vary; one shows nothing
STRETCH = 50  # words, of which a long utterance has several


@dataclass(frozen=True)
class Counts:
    units: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    wrong: int  # utterances with an error

    @classmethod
    def of(cls, alignments: Iterable[Alignment]) -> Self:
        rows = [
            (a.words, a.substitutions, a.deletions, a.insertions, 1, a.errors > 0)
            for a in alignments
        ]
        return cls(*map(sum, zip((0,) * 6, *rows, strict=True)))

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        return 100 * self.errors / self.units if self.units else 0


def measure(comparison: Comparison, unit: str = "word") -> dict[str, Any]:
    """Every rate, in percent. The counts of errors, and the sentence error rate, are in `unit`."""
    if not any(alignment.words for alignment in comparison.alignments(unit).values()):
        raise StapesError(
            f"{comparison.files[0]}: has no words. Write its lines as 'id some words'."
        )
    metrics = _measure(comparison, comparison.references.texts, unit)
    subsets: dict[str, list[str]] = {}
    for key, name in comparison.references.subsets.items():
        subsets.setdefault(name, []).append(key)
    if subsets:
        metrics["subsets"] = {
            name: _measure(comparison, keys, unit) for name, keys in subsets.items()
        }
    return metrics


def _measure(comparison: Comparison, keys: Collection[str], unit: str) -> dict[str, Any]:
    metrics: dict[str, Any] = {}

    def add(rate: str, errors: Sequence[int], sizes: Sequence[int], *wider: float) -> None:
        ends = *bootstrap_interval(errors, sizes), *wider
        values = 100 * sum(errors) / max(sum(sizes), 1), min(ends), max(ends)
        for name, value in zip((rate, f"{rate}_low", f"{rate}_high"), values, strict=True):
            metrics[name] = round(value, 4)

    for each, (rate, count) in NAMES.items():
        alignments = [comparison.alignments(each)[key] for key in keys]
        sizes = [alignment.words for alignment in alignments]
        within = _interval_by_stretches(comparison, keys, each)
        add(rate, [alignment.errors for alignment in alignments], sizes, *within)
        metrics[count] = sum(sizes)
    counts = Counts.of(chosen := [comparison.alignments(unit)[key] for key in keys])
    add("ser", [alignment.errors > 0 for alignment in chosen], [1] * len(keys))
    return metrics | {
        "unit": unit,
        "style": comparison.style,
        "substitutions": counts.substitutions,
        "deletions": counts.deletions,
        "insertions": counts.insertions,
        "utterances": len(keys),
        "missing": sum(key not in comparison.hypotheses for key in keys),
    }


def _interval_by_stretches(
    comparison: Comparison, keys: Collection[str], unit: str
) -> tuple[float, ...]:
    """The block bootstrap's interval, for a set of a few long utterances. Empty for any other."""
    if len(keys) >= FEW_UTTERANCES:
        return ()
    stretches = []
    for key in keys:
        pairs = comparison.alignments(unit)[key].pairs
        count = max(comparison.alignments("mixed")[key].words // STRETCH, 1)
        edges = (len(pairs) * number // count for number in range(count + 1))
        stretches += [Alignment(pairs[start:end]) for start, end in pairwise(edges)]
    if len(stretches) == len(keys):
        return ()
    return bootstrap_interval([s.errors for s in stretches], [s.words for s in stretches])


def summarise(metrics: Mapping[str, Any]) -> str:
    def rate_of(unit: str) -> str:
        rate, count = NAMES[unit]
        return (
            f"{rate.upper()} {metrics[rate]:.2f}% (95% interval {metrics[f'{rate}_low']:.2f} to "
            f"{metrics[f'{rate}_high']:.2f}) on {metrics[count]} {count.replace('_', ' ')}"
        )

    line = (
        f"{rate_of(metrics['unit'])}: {metrics['substitutions']} substituted, "
        f"{metrics['deletions']} deleted, {metrics['insertions']} inserted"
    )
    if metrics["unit"] == "word" and metrics["mixed_units"] != metrics["words"]:
        line += f"; {rate_of('mixed')}"  # the text has Chinese or Japanese
    if metrics["style"] != "plain":
        line += f"; by {metrics['style']}'s rules"
    if metrics["missing"]:
        line += f"; {metrics['missing']} utterances had no hypothesis"
    subsets = metrics.get("subsets", {})
    return "\n  ".join([line, *(f"{name}: {summarise(own)}" for name, own in subsets.items())])
