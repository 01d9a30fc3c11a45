"""Where the errors are: by speaker, by utterance and by word."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from stapes.scoring.alignment import Alignment
from stapes.scoring.wer import Counts

Alignments = Mapping[str, Alignment]


def by_speaker(alignments: Alignments, speakers: Mapping[str, str]) -> dict[str, Counts]:
    groups = defaultdict(list)
    for key, alignment in alignments.items():
        groups[speakers.get(key, "unknown")].append(alignment)
    return {speaker: Counts.of(groups[speaker]) for speaker in sorted(groups)}


def confusions(alignments: Alignments, most: int = 20) -> list[tuple[int, str, str]]:
    """The commonest errors, each as its count, what was said and what was heard."""
    counts = Counter(pair for a in alignments.values() for pair in a.pairs if pair[0] != pair[1])
    ranked = sorted(counts, key=lambda pair: (-counts[pair], pair))
    return [(counts[pair], *pair) for pair in ranked[:most]]


def speaker_table(alignments: Alignments, speakers: Mapping[str, str]) -> Iterator[str]:
    rows = {**by_speaker(alignments, speakers), "(all)": Counts.of(alignments.values())}
    cells = [
        (
            name,
            c.utterances,
            c.units,
            c.substitutions,
            c.deletions,
            c.insertions,
            f"{c.rate:.2f}",
            c.wrong,
        )
        for name, c in rows.items()
    ]
    header = ("speaker", "utterances", "units", "sub", "del", "ins", "rate", "wrong")
    return columns([header, *cells])


def confusion_table(alignments: Alignments) -> Iterator[str]:
    rows = [(count, said or "*", heard or "*") for count, said, heard in confusions(alignments)]
    return columns([("count", "said", "heard"), *rows])


def listing(alignments: Alignments) -> Iterator[str]:
    for key, alignment in alignments.items():
        pairs = alignment.pairs
        marks = ["" if a == b else "D" if not b else "I" if not a else "S" for a, b in pairs]
        yield f"{key}: {alignment.errors} of {alignment.words} wrong"
        yield from columns(
            [
                ("  ref:", *(said or "*" for said, _ in pairs)),
                ("  hyp:", *(heard or "*" for _, heard in pairs)),
                ("", *marks),
            ],
            gap=" ",
        )


def columns(rows: Sequence[Sequence[object]], gap: str = "  ") -> Iterator[str]:
    widths = [max(_width(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            f"{c}{' ' * (width - _width(str(c)))}" for c, width in zip(row, widths, strict=True)
        )
        yield gap.join(padded).rstrip()


def _width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "FW") for c in spacing)
