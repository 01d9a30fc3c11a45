"""Plain text, for language models. Each document takes the place of a speaker."""

import logging
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise
from pathlib import Path
from statistics import median

from stapes.corpus.config import PlainTextSettings
from stapes.corpus.entry import Entry, Item, Listing, Unread
from stapes.io.text_files import raw_lines
from stapes.text.sentences import SENTENCE_END

log = logging.getLogger(__name__)

# A file with fewer than FEW_HEADINGS headings is cut into documents of PART utterances.
PART, FEW_HEADINGS = 100, 5
GUTENBERG = re.compile(r"\*\*\* ?(START|END) OF TH(E|IS) PROJECT GUTENBERG.*")
# An utterance id at the start of a line, as in Kaldi's `text` file.
LEADING_ID = re.compile(r"^(?![1-9][0-9]*\s)(?=[!-~]*[0-9]{3})[A-Za-z0-9_-]+\s+")

Line = tuple[int, str]  # its number, and its text


def read(file: Path, name: str, settings: PlainTextSettings) -> Iterator[Item]:
    """Yield an entry for each line or sentence of a text file. Their ids start with `name`."""
    lines, heading = _body(file), re.compile(settings.heading, re.IGNORECASE)
    unit = settings.unit
    if unit == "auto":
        unit = "sentence" if _is_wrapped(lines[:2000]) else "line"
    headings = {number for number, text in lines if text and heading.fullmatch(text)}
    log.info("%s: an utterance for each %s, under %d headings", file, unit, len(headings))
    # A heading ends its paragraph, and stays out of the text.
    lines = [(number, "" if number in headings else text) for number, text in lines]
    texts = _sentences(lines) if unit == "sentence" else (line for line in lines if line[1])
    yield Listing(str(file))
    if unit == "line" and _starts_with_ids(sample := [text for _, text in lines[:2000] if text]):
        reason = f"the first word of each line was taken for an id, such as {sample[0].split()[0]}."
        yield Unread(f"{file}, column 1", reason)
        texts = ((number, LEADING_ID.sub("", text)) for number, text in texts)
    starts = sorted(headings)
    # A few headings would leave too few documents to hold any out.
    longest = PART if len(starts) < FEW_HEADINGS else None
    chapters = groupby(enumerate(texts), lambda item: bisect(starts, item[1][0]))
    parts = (part for _, chapter in chapters for part in _in_parts(chapter, longest))
    for document, part in enumerate(parts):
        for count, (number, text) in part:
            yield Entry(f"{name}-{count:09}", "", text, f"{name}-{document:06}", f"{file}:{number}")


def _in_parts(
    items: Iterator[tuple[int, Line]], size: int | None
) -> Iterator[list[tuple[int, Line]]]:
    while part := list(islice(items, size)):
        yield part


def _body(file: Path) -> list[Line]:
    """The file's lines, without Project Gutenberg's header and licence around each book."""
    lines = [(number, text.strip()) for number, text in raw_lines(file)]
    marks = {number: match[1] for number, text in lines if (match := GUTENBERG.fullmatch(text))}
    if marks:
        log.info("%s: leaving out Project Gutenberg's header and licence", file)
    body, inside = [], next(iter(marks.values()), "END") == "END"
    for number, text in lines:
        if number in marks:
            inside, text = marks[number] == "START", ""
        if inside:
            body.append((number, text))
    return body


def _starts_with_ids(lines: list[str]) -> bool:
    ids = {match[0] for line in lines if (match := LEADING_ID.match(line))}
    return len(lines) >= 5 and len(ids) > 0.9 * len(lines)


def _is_wrapped(lines: list[Line]) -> bool:
    """Whether it is hard-wrapped prose: the lines reach one margin, mostly in mid-sentence."""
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
    """Cut paragraphs into sentences. Each gets the number of its paragraph's first line."""
    for filled, group in groupby(lines, lambda line: bool(line[1])):
        if filled:
            numbers, texts = zip(*group, strict=True)
            paragraph = " ".join(texts)
            cuts = [0, *(end.end() for end in SENTENCE_END.finditer(paragraph)), len(paragraph)]
            yield from (
                (numbers[0], paragraph[start:stop])
                for start, stop in pairwise(cuts)
                if start < stop
            )
