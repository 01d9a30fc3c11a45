"""The output format of WeNet's compute-wer.py, for scripts that parse it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping

from stapes.scoring.alignment import Alignment
from stapes.scoring.wer import Counts

RULE = "=" * 75
CLASSES = {  # by the start of a character's Unicode name
    "DIGIT": "Number",
    "CJK UNIFIED IDEOGRAPH": "Mandarin",
    "CJK COMPATIBILITY IDEOGRAPH": "Mandarin",
    "LATIN CAPITAL LETTER": "English",
    "LATIN SMALL LETTER": "English",
    "HIRAGANA LETTER": "Japanese",
}
WITHOUT_CLASS = "&'@℃=.-_#+;"


def layout(alignments: Mapping[str, Alignment]) -> Iterator[str]:
    """Yield the lines that compute-wer.py would print for these alignments, keyed by id."""
    by_class = defaultdict(list)
    for key, alignment in alignments.items():
        yield from ("", f"utt: {key}", f"WER: {_counted(alignment)}")
        widths = [max(map(_width, pair)) for pair in alignment.pairs]
        for side, label in enumerate(("lab:", "rec:")):
            units = (pair[side] for pair in alignment.pairs)
            padded = (
                f"{u}{' ' * (width - _width(u))} " for u, width in zip(units, widths, strict=True)
            )
            yield f"{label} {''.join(padded)}"
        yield ""
        for reference, hypothesis in alignment.pairs:
            by_class[_class_of(reference or hypothesis)].append((reference, hypothesis))
    yield from (RULE, "", f"Overall -> {_counted(*alignments.values())}")
    for name, pairs in by_class.items():
        yield f"{name} -> {_counted(Alignment(tuple(pairs)))}"
    yield from ("", RULE)


def _counted(*alignments: Alignment) -> str:
    counts = Counts.of(alignments)
    correct = counts.units - counts.substitutions - counts.deletions
    errors = f"S={counts.substitutions} D={counts.deletions} I={counts.insertions}"
    return f"{counts.rate:4.2f} % N={counts.units} C={correct} {errors}"


def _class_of(unit: str) -> str:
    names = (
        unicodedata.name(character, "") for character in unit if character not in WITHOUT_CLASS
    )
    classes = {
        next((c for start, c in CLASSES.items() if n.startswith(start)), "Other") for n in names
    }
    return classes.pop() if len(classes) == 1 else "Other"


def _width(unit: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in ("A", "F", "W")) for c in unit)
