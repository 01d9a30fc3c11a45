"""Splitting text into sentences, and long sentences into shorter parts."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

# A sentence's end, with any closing quotes. A full stop after an initial or a title is not one, and
# nor is a mark before a lower-case letter.
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|No|vs))(?<!\bMrs)[.!?]{1,9}[\"'\u201d\u2019)_]*\s+(?![a-z])"
    "|[。\uff01\uff1f]+[」』\u201d]*"
)
# Where to split a sentence that is too long, in order of preference.
BREAKS = (r"[,;:\u2014]\s|[\u3001\uff0c\uff1b]", r"\s", r".")


def sentences_of(text: str) -> list[str]:
    """Split a text into its sentences."""
    edges = [0, *(match.end() for match in SENTENCE_END.finditer(text)), len(text)]
    return list(filter(None, (text[start:end].strip() for start, end in pairwise(edges))))


def shortened(sentence: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Split a sentence at the break nearest to its middle, repeatedly, until each part `fits`."""
    if fits(sentence) or len(sentence) < 2:
        yield sentence
        return
    candidates = ([match.end() for match in re.finditer(kind, sentence[:-1])] for kind in BREAKS)
    cut = min(next(filter(None, candidates)), key=lambda end: abs(2 * end - len(sentence)))
    for part in (sentence[:cut].strip(), sentence[cut:].strip()):
        yield from shortened(part, fits)
