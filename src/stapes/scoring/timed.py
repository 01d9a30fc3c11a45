"""NIST's CTM, which has a line for each word, and how its words are dealt to an STM's segments."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stapes.corpus.formats.stm import Channel, Lines, Segment, seconds_in
from stapes.errors import StapesError
from stapes.text.normalise import clean

TIME = r"(-?[0-9]*\.?[0-9]+|\*)"
STM_LINE = re.compile(rf"\S+\s+\S+\s+\S+\s+{TIME}\s+{TIME}(\s.*)?")
CTM_LINE = re.compile(rf"\S+\s+\S+\s+{TIME}\s+{TIME}\s+\S+(\s+(NA|[-+.0-9e]+)(\s.*)?)?")
MARKS = {"<ALT_BEGIN>": "{", "<ALT>": "/", "<ALT_END>": "}"}


class Word(NamedTuple):
    """One word of a CTM, with its start and its midpoint in seconds.

    A whole set of alternatives is one `Word` too: its text is in braces, and it has the earliest
    start and the latest midpoint.
    """

    start: float
    middle: float
    text: str


def all_fit(pattern: re.Pattern[str], lines: Lines) -> bool:
    """Whether all lines match `STM_LINE` or `CTM_LINE`, and some time has a decimal point.

    Without the second condition, transcripts of spoken digits would match too.
    """
    has_fractions = False
    for _, line in lines:
        if not (times := pattern.fullmatch(line)):
            return False
        has_fractions = has_fractions or "." in times[1] + times[2]
    return has_fractions


def read_ctm(lines: Lines) -> dict[Channel, list[Word]]:
    """Parse a CTM into each channel's words, sorted by start time."""
    channels: dict[Channel, list[Word]] = defaultdict(list)
    pieces: list[str] = []  # the parts of the current word, or set of alternatives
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
            begins = seconds_in(fields[2], place)
            start = min(start, begins)
            middle = max(middle, begins + seconds_in(fields[3], place) / 2)
        pieces.append(mark or fields[4])
        if not depth:
            channels[fields[0], fields[1]].append(Word(start, middle, " ".join(pieces)))
            pieces, start, middle = [], math.inf, 0.0
    if depth:
        raise StapesError(f"{place}: an <ALT_BEGIN> is still open. Add its <ALT_END>.")
    return {channel: sorted(words, key=lambda w: w.start) for channel, words in channels.items()}


def words_by_segment(segments: Sequence[Segment], words: Sequence[Word]) -> Iterator[str]:
    """Yield the hypothesis for each segment, by assigning the words as sclite does.

    A segment takes words for as long as their midpoints are before its end. So a word in a gap goes
    to the next segment. The last segment takes all that are left.
    """
    first = 0
    for number, segment in enumerate(segments, 1):
        # sclite holds a segment's times in float32, which matters for a word on the boundary.
        end = math.inf if number == len(segments) else float(np.float32(segment.end))
        last = first
        while last < len(words) and words[last].middle < end:
            last += 1
        yield " ".join(word.text for word in words[first:last])
        first = last
