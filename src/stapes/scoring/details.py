"""Error analysis: the errors by speaker, by utterance and by word."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from stapes.io.console import columns
from stapes.scoring.alignment import Alignment
from stapes.scoring.wer import Counts

Alignments = Mapping[str, Alignment]


def by_speaker(alignments: Alignments, speakers: Mapping[str, str]) -> dict[str, Counts]:
    """Sum the errors of each speaker. `speakers` gives the speaker of each utterance id."""
    groups = defaultdict(list)
    for key, alignment in alignments.items():
        groups[speakers.get(key, "unknown")].append(alignment)
    return {speaker: Counts.of(groups[speaker]) for speaker in sorted(groups)}


def confusions(alignments: Alignments, most: int = 20) -> list[tuple[int, str, str]]:
    """Return the commonest errors as (count, reference word, hypothesis word).

    A deletion or an insertion has an empty string on one side.
    """
    counts = Counter(pair for a in alignments.values() for pair in a.pairs if pair[0] != pair[1])
    ranked = sorted(counts, key=lambda pair: (-counts[pair], pair))
    return [(counts[pair], *pair) for pair in ranked[:most]]


def speaker_table(alignments: Alignments, speakers: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines of a table of each speaker's errors, with a last row for all of them."""
    rows = {**by_speaker(alignments, speakers), "(all)": Counts.of(alignments.values())}
    cells = [
        (
            name,
            counts.utterances,
            counts.units,
            counts.substitutions,
            counts.deletions,
            counts.insertions,
            f"{counts.rate:.2f}",
            counts.wrong,
        )
        for name, counts in rows.items()
    ]
    header = ("speaker", "utterances", "units", "sub", "del", "ins", "rate", "wrong")
    return columns([header, *cells])


def confusion_table(alignments: Alignments) -> Iterator[str]:
    """Yield the lines of a table of the commonest errors. `*` marks a gap."""
    rows = [
        (count, reference or "*", hypothesis or "*")
        for count, reference, hypothesis in confusions(alignments)
    ]
    return columns([("count", "said", "heard"), *rows])


def listing(alignments: Alignments) -> Iterator[str]:
    """Yield each utterance's alignment as lines, with S, D or I under each error."""
    for key, alignment in alignments.items():
        pairs = alignment.pairs
        marks = [_error_mark(*pair) for pair in pairs]
        yield f"{key}: {alignment.errors} of {alignment.words} wrong"
        yield from columns(
            [
                ("  ref:", *(reference or "*" for reference, _ in pairs)),
                ("  hyp:", *(hypothesis or "*" for _, hypothesis in pairs)),
                ("", *marks),
            ],
            gap=" ",
        )


def _error_mark(reference: str, hypothesis: str) -> str:
    if reference == hypothesis:
        return ""
    if not hypothesis:
        return "D"
    return "S" if reference else "I"
