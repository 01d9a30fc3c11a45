"""Text with no audio, for language models. A document takes the place of a speaker."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

from stapes.corpus.config import PlainTextSettings
from stapes.corpus.entry import Entry, Row
from stapes.text_files import raw_lines

log = logging.getLogger(__name__)

PART = 100  # sentences in each document of a file without headings
GUTENBERG = re.compile(r"\*\*\* ?(START|END) OF TH(E|IS) PROJECT GUTENBERG.*")
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|No|vs))(?<!\bMrs)[.!?]+[\"'\u201d\u2019)_]*\s+(?![a-z])"
    "|[。\uff01\uff1f]+[」』\u201d]*"
)

Line = tuple[int, str]  # its number, and its text


def read(file: Path, name: str, settings: PlainTextSettings) -> Iterator[Row]:
    lines, heading = _body(file), re.compile(settings.heading, re.IGNORECASE)
    unit = settings.unit
    if unit == "auto":
        unit = "sentence" if _is_wrapped(lines[:2000]) else "line"
    headings = {number for number, text in lines if text and heading.fullmatch(text)}
    log.info("%s: an utterance for each %s, under %d headings", file, unit, len(headings))
    # A heading ends its paragraph, and stays out of the text.
    lines = [(number, "" if number in headings else text) for number, text in lines]
    texts = _sentences(lines) if unit == "sentence" else (line for line in lines if line[1])
    document, coming = 0, sorted(headings, reverse=True)
    for count, (number, text) in enumerate(texts):
        while coming and coming[-1] < number:
            coming.pop()
            document += 1
        owner = f"{name}-{document if headings else count // PART:06}"
        yield Entry(f"{name}-{count:09}", "", text, owner, f"{file}:{number}")


def _body(file: Path) -> list[Line]:
    lines = [(number, text.strip()) for number, text in raw_lines(file)]
    marks = {found[1]: number for number, text in lines if (found := GUTENBERG.fullmatch(text))}
    if marks:
        log.info("%s: leaving out Project Gutenberg's header and licence", file)
    return lines[marks.get("START", 0) : marks.get("END", len(lines) + 1) - 1]


def _is_wrapped(lines: list[Line]) -> bool:
    """Prose in paragraphs, whose lines run to one margin and mostly stop in mid-sentence."""
    inner = [text for (_, text), (_, following) in pairwise(lines) if text and following]
    if not inner or all(text for _, text in lines):
        return False
    margin = sorted(map(len, inner))[len(inner) * 95 // 100]
    unfinished = sum(not SENTENCE_END.search(f"{text[-3:]} ") for text in inner)
    return (
        50 <= margin <= 120
        and median(map(len, inner)) > 0.85 * margin
        and 2 * unfinished > len(inner)
    )


def _sentences(lines: Iterable[Line]) -> Iterator[Line]:
    """Each with the number of its paragraph's first line."""
    for filled, group in groupby(lines, lambda line: bool(line[1])):
        if filled:
            numbers, texts = zip(*group, strict=True)
            paragraph = " ".join(texts)
            cuts = [0, *(end.end() for end in SENTENCE_END.finditer(paragraph)), len(paragraph)]
            yield from ((numbers[0], paragraph[a:b]) for a, b in pairwise(cuts) if a < b)
