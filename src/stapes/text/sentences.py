"""Cutting text into pieces that a synthesiser can say in one breath."""

import re
from collections.abc import Callable, Iterator

# After the marks, and the quotes that close with them. Wide marks need no space. Not after an initial.
SENTENCE = re.compile(
    r"""(?s).*?(?:(?<!\b[A-Z](?=\. [A-Z]))[.!?…]+["'\u2019\u201d)\]]*(?:\s+|$)|[\u3002\uff01\uff1f]+|$)"""
)
# Where to cut a sentence that is too long, the best first.
BREAKS = (r"[,;:\u2014]\s|[\u3001\uff0c\uff1b]", r"\s", r".")


def sentences_of(text: str) -> list[str]:
    return [found.strip() for found in SENTENCE.findall(text) if found.strip()]


def shortened(sentence: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Halved at the break nearest to its middle, until each part fits."""
    if fits(sentence) or len(sentence) < 2:
        yield sentence
        return
    candidates = ([match.end() for match in re.finditer(own, sentence[:-1])] for own in BREAKS)
    cut = min(next(filter(None, candidates)), key=lambda at: abs(2 * at - len(sentence)))
    for part in (sentence[:cut].strip(), sentence[cut:].strip()):
        yield from shortened(part, fits)
