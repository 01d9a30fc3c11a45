"""Cutting text into sentences, and those into parts."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

# With the quotes that close there. Not after an initial or a title, nor before a small letter.
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|No|vs))(?<!\bMrs)[.!?]+[\"'\u201d\u2019)_]*\s+(?![a-z])"
    "|[。\uff01\uff1f]+[」』\u201d]*"
)
# Where to cut a sentence that is too long, the best first.
BREAKS = (r"[,;:\u2014]\s|[\u3001\uff0c\uff1b]", r"\s", r".")


def sentences_of(text: str) -> list[str]:
    edges = [0, *(match.end() for match in SENTENCE_END.finditer(text)), len(text)]
    return list(filter(None, (text[start:end].strip() for start, end in pairwise(edges))))


def shortened(sentence: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Halved at the break nearest to its middle, until each part fits."""
    if fits(sentence) or len(sentence) < 2:
        yield sentence
        return
    candidates = ([match.end() for match in re.finditer(own, sentence[:-1])] for own in BREAKS)
    cut = min(next(filter(None, candidates)), key=lambda at: abs(2 * at - len(sentence)))
    for part in (sentence[:cut].strip(), sentence[cut:].strip()):
        yield from shortened(part, fits)
