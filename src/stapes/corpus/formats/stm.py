"""NIST's STM: a line for each segment, with its recording, channel, speaker, times and words."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stapes.errors import StapesError
from stapes.text.normalise import UNKNOWN_WORD, clean

Lines = Sequence[tuple[str, str]]  # each line's place, as `file:number`, and its text
Channel = tuple[str, str]  # a recording's name, and one of its channels

LABELS = re.compile(r"<[^\s<>]*>(?!\S)|<[^\s<>]+(, ?[^\s<>]+)+>(?!\S)")
IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)


class Segment(NamedTuple):
    """One line of an STM."""

    start: float  # seconds
    end: float
    speaker: str
    text: str

    @property
    def is_ignored(self) -> bool:
        return bool(IGNORED.search(self.text))


def channel_number(name: str) -> str:
    """Return `1` for channel A and `2` for B, as NIST counts them. Other names are lower-cased."""
    return {"a": "1", "b": "2"}.get(name.lower(), name.lower())


def read_stm(lines: Lines) -> dict[Channel, list[Segment]]:
    """Parse an STM into each channel's segments, sorted by start time."""
    channels = defaultdict(list)
    for place, line in lines:
        fields = clean(line).split(maxsplit=5)
        if len(fields) < 5:
            raise StapesError(
                f"{place}: is not a line of STM. Write a recording, a channel, a speaker, a start, "
                "an end and the words."
            )
        start, end = seconds_in(fields[3], place), seconds_in(fields[4], place)
        if end < start:
            raise StapesError(f"{place}: ends at {end:g} s, before it starts. Mend its times.")
        text = "".join(fields[5:])
        if (labels := LABELS.match(text)) and labels[0].lower() != UNKNOWN_WORD:
            text = text[labels.end() :]
        channels[fields[0], fields[1]].append(Segment(start, end, fields[2], text))
    return {
        channel: sorted(segments, key=lambda s: s.start) for channel, segments in channels.items()
    }


def seconds_in(written: str, place: str) -> float:
    """Parse a time. `place` is its file and line, for the error."""
    try:
        if abs(seconds := float(written)) < 1e12:
            return seconds
    except ValueError:
        pass
    raise StapesError(f"{place}: '{written[:40]}' is not a time. Give seconds, such as 1.5.")
