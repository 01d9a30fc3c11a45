"""NIST's timed files: STM, a line for each segment, and CTM, a line for each word."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stapes.errors import StapesError
from stapes.text.normalise import clean

Lines = Sequence[tuple[str, str]]  # each after its place
Channel = tuple[str, str]  # a recording's name, and one of its channels

TIME = r"(-?[0-9]*\.?[0-9]+|\*)"
STM_LINE = re.compile(rf"\S+\s+\S+\s+\S+\s+{TIME}\s+{TIME}(\s.*)?")
CTM_LINE = re.compile(rf"\S+\s+\S+\s+{TIME}\s+{TIME}\s+\S+(\s+(NA|[-+.0-9e]+)(\s.*)?)?")
LABELS = re.compile(r"<[^\s<>]*>(?!\S)|<[^\s<>]+(, ?[^\s<>]+)+>(?!\S)")
IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
MARKS = {"<ALT_BEGIN>": "{", "<ALT>": "/", "<ALT_END>": "}"}


class Segment(NamedTuple):
    start: float  # seconds
    end: float
    speaker: str
    text: str

    @property
    def is_ignored(self) -> bool:
        return bool(IGNORED.search(self.text))


class Word(NamedTuple):
    """Or a whole set of alternatives, in braces, with their earliest start and latest middle."""

    start: float
    middle: float
    text: str


def channel_number(name: str) -> str:
    """NIST counts channels from 1, or calls them A and B."""
    return {"a": "1", "b": "2"}.get(name.lower(), name.lower())


def all_fit(pattern: re.Pattern[str], lines: Lines) -> bool:
    """Whether the lines are an STM's or a CTM's. Spoken digits would fit too, but have no point."""
    has_fractions = False
    for _, line in lines:
        if not (times := pattern.fullmatch(line)):
            return False
        has_fractions = has_fractions or "." in times[1] + times[2]
    return has_fractions


def read_stm(lines: Lines) -> dict[Channel, list[Segment]]:
    """Each channel's segments, in the order of their starts."""
    channels = defaultdict(list)
    for place, line in lines:
        fields = clean(line).split(maxsplit=5)
        if len(fields) < 5:
            raise StapesError(
                f"{place}: is not a line of STM. Write a recording, a channel, a speaker, a start, "
                "an end and the words."
            )
        start, end = _seconds(fields[3], place), _seconds(fields[4], place)
        if end < start:
            raise StapesError(f"{place}: ends at {end:g} s, before it starts. Mend its times.")
        text = "".join(fields[5:])
        if labels := LABELS.match(text):
            text = text[labels.end() :]
        channels[fields[0], fields[1]].append(Segment(start, end, fields[2], text))
    return {channel: sorted(found, key=lambda s: s.start) for channel, found in channels.items()}


def read_ctm(lines: Lines) -> dict[Channel, list[Word]]:
    """Each channel's words, in the order of their starts."""
    channels: dict[Channel, list[Word]] = defaultdict(list)
    pieces: list[str] = []  # of the present word, or set of alternatives
    start, middle, depth, place = math.inf, 0.0, 0, ""
    for place, line in lines:
        fields = clean(line).split()
        if len(fields) < 5 or not re.fullmatch("(NA|[-+.0-9eE]+)?", "".join(fields[5:6])):
            raise StapesError(
                f"{place}: is not a line of CTM. Write a recording, a channel, a start, a "
                "duration, one word, and perhaps a confidence."
            )
        if mark := MARKS.get(fields[4].upper()):
            if not depth and mark != "{":
                raise StapesError(f"{place}: has no <ALT_BEGIN> before it. Add that.")
            depth += (mark == "{") - (mark == "}")
        elif fields[2:5] != ["*", "*", "@"]:
            begins = _seconds(fields[2], place)
            start = min(start, begins)
            middle = max(middle, begins + _seconds(fields[3], place) / 2)
        pieces.append(mark or fields[4])
        if not depth:
            channels[fields[0], fields[1]].append(Word(start, middle, " ".join(pieces)))
            pieces, start, middle = [], math.inf, 0.0
    if depth:
        raise StapesError(f"{place}: an <ALT_BEGIN> is still open. Add its <ALT_END>.")
    return {channel: sorted(found, key=lambda w: w.start) for channel, found in channels.items()}


def _seconds(written: str, place: str) -> float:
    try:
        if abs(seconds := float(written)) < 1e12:
            return seconds
    except ValueError:
        pass
    raise StapesError(f"{place}: '{written[:40]}' is not a time. Give seconds, such as 1.5.")


def words_by_segment(segments: Sequence[Segment], words: Sequence[Word]) -> Iterator[str]:
    """As sclite shares them out: a segment takes words until one's middle is not before its end.

    So a word in a gap goes to the next segment, and the last segment takes all that are left.
    """
    first = 0
    for number, segment in enumerate(segments, 1):
        # sclite holds a segment's times in single precision, which decides a word that is astride.
        end = math.inf if number == len(segments) else float(np.float32(segment.end))
        last = first
        while last < len(words) and words[last].middle < end:
            last += 1
        yield " ".join(word.text for word in words[first:last])
        first = last
