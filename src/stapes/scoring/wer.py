"""Word, character, mixed and sentence error rates (WER, CER, MER, SER), with 95% intervals."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

from stapes.errors import StapesError
from stapes.scoring.alignment import Alignment
from stapes.scoring.bootstrap import bootstrap_interval
from stapes.scoring.comparison import Comparison

if TYPE_CHECKING:  # `stapes score` starts without pydantic
    from pydantic import JsonValue

# For each unit, the names of its rate and of its count.
NAMES = {"word": ("wer", "words"), "char": ("cer", "characters"), "mixed": ("mer", "mixed_units")}
FEW_UTTERANCES = 20  # resampling fewer than this shows too little of how the errors vary
STRETCH = 50  # words in each block of the block bootstrap, which such a small set also gets


@dataclass(frozen=True)
class Counts:
    """Error counts, summed over utterances."""

    units: int  # words or characters in the references
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    wrong: int  # utterances with an error

    @classmethod
    def of(cls, alignments: Iterable[Alignment]) -> Self:
        """Sum the counts of some alignments."""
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
        """The error rate, in percent."""
        return 100 * self.errors / self.units if self.units else 0


def measure(comparison: Comparison, unit: str = "word") -> "dict[str, JsonValue]":
    """Compute every error rate of a comparison, in percent.

    Args:
        comparison: The references and their hypotheses.
        unit: `word`, `char` or `mixed`. The substitutions, deletions, insertions and the sentence
            error rate are counted in it.

    Returns:
        `wer`, `cer`, `mer` and `ser`, each with its interval as `NAME_low` and `NAME_high`, and the
            counts behind them. If the references have subsets, `subsets` has the same for each.
    """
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


def _measure(comparison: Comparison, keys: Collection[str], unit: str) -> "dict[str, JsonValue]":
    metrics: dict[str, JsonValue] = {}

    def add(rate: str, errors: Sequence[int], sizes: Sequence[int], *other_ends: float) -> None:
        ends = *bootstrap_interval(errors, sizes), *other_ends
        values = 100 * sum(errors) / max(sum(sizes), 1), min(ends), max(ends)
        for name, value in zip((rate, f"{rate}_low", f"{rate}_high"), values, strict=True):
            metrics[name] = round(value, 4)

    for rate_unit, (rate, count) in NAMES.items():
        alignments = [comparison.alignments(rate_unit)[key] for key in keys]
        sizes = [alignment.words for alignment in alignments]
        block_interval = _interval_by_stretches(comparison, keys, rate_unit)
        add(rate, [alignment.errors for alignment in alignments], sizes, *block_interval)
        metrics[count] = sum(sizes)
    counts = Counts.of(in_unit := [comparison.alignments(unit)[key] for key in keys])
    add("ser", [alignment.errors > 0 for alignment in in_unit], [1] * len(keys))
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
    """The block bootstrap's interval, for a set of a few long utterances; empty for other sets."""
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


def subsets_of(metrics: Mapping[str, object]) -> Mapping[str, Mapping[str, object]]:
    """Return the scores of each subset by its name, if a set's scores have any."""
    subsets = metrics.get("subsets")
    return subsets if isinstance(subsets, dict) else {}


def summarise(metrics: Mapping[str, object]) -> str:
    """Describe the result of `measure` in one line, and one more for each subset."""

    def rate_of(unit: str) -> str:
        rate, count = NAMES[unit]
        return (
            f"{rate.upper()} {metrics[rate]:.2f}% (95% interval {metrics[f'{rate}_low']:.2f} to "
            f"{metrics[f'{rate}_high']:.2f}) on {metrics[count]} {count.replace('_', ' ')}"
        )

    line = (
        f"{rate_of(str(metrics['unit']))}: {metrics['substitutions']} substituted, "
        f"{metrics['deletions']} deleted, {metrics['insertions']} inserted"
    )
    if metrics["unit"] == "word" and metrics["mixed_units"] != metrics["words"]:
        line += f"; {rate_of('mixed')}"  # the text has Chinese or Japanese
    if metrics["style"] != "plain":
        line += f"; by {metrics['style']}'s rules"
    if metrics["missing"]:
        line += f"; {metrics['missing']} utterances had no hypothesis"
    subsets = (f"{name}: {summarise(scores)}" for name, scores in subsets_of(metrics).items())
    return "\n  ".join([line, *subsets])
