"""What transcripts and subtitles show that nobody says."""

import re

DESCRIPTION = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\uff08[^\uff08\uff09]*\uff09|[♩-♬]")
# A line may start with a time, a dash or chevrons for a new turn, and a speaker's name.
HEADING = re.compile(
    r"\s*(?:[\[(]\d+:\d\d[\d:.,]*[\])]\s*|\d+:\d\d:\d\d[\d.,]*\s+)?(?:(?:[-\u2013\u2014]+(?!\d)|>>+)\s*)?"
    r"(?P<name>(?:\w[\w.'-]* ){0,2}\w[\w.'-]*:\s+)?"
)


def without_descriptions(text: str) -> str:
    """Drop what is in brackets or parentheses, such as "(laughs)", and musical notes."""
    return DESCRIPTION.sub(" ", text)


def without_heading(line: str) -> str:
    """Drop a line's leading time, mark of a new turn, and speaker's name if that is in capitals."""
    heading = HEADING.match(line)
    assert heading
    name = heading["name"] or ""
    return line[heading.end() - (0 if name.isupper() else len(name)) :]
