"""What a source says of an utterance, before its audio has been looked at, and of itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Entry:
    id: str  # empty if the source gives none
    audio: str  # a path, or a shell command if it is `piped`; empty for written text
    text: str
    speaker: str  # likewise
    where: str  # file and line in the source
    start: float = 0.0
    end: float | None = None  # None: to the end of the file
    stated: float | None = None  # the whole file's duration, as the source has it
    channel: int | None = None
    member: tuple[int, int] | None = None
    matrix: int | None = None
    piped: bool = False
    split: str = ""  # from a reader, only if the row itself says
    subset: str = ""
    translation: str = ""
    language: str = ""
    document: str = ""
    accent: str = ""
    no_words: bool = False  # its text is empty in a format where that means that nothing is said
    # Seconds. A file that ends less than this after `end` is taken whole: `end` is then only its
    # duration, rounded down.
    rounding: float = 0.0
    written: str = ""  # the path of `audio` as its listing has it
    lacks: Literal["", "start", "end", "times"] = ""  # what it would need to share its recording
    # In an unknown unit, from unknown columns that are named like a start and an end.
    possible_length: float | None = None
    split_hint: str = ""  # counts only if nothing else in the source names a split


@dataclass(slots=True)
class Rejection:
    id: str
    reason: str
    where: str  # file and line in the source
    split: str = ""
    # A `fault` is missing from its split. The other kinds lose nothing: a `held_out` row is left
    # out of training because dev or test has it, and a `repeat` is in its dev or test set already.
    kind: Literal["fault", "held_out", "repeat"] = "fault"
    subset: str = ""  # if its split has several


@dataclass(slots=True)
class RejectedFields(Rejection):
    """With as much of the row as may show its split, so that a test set's loss is counted there."""

    written: str = ""
    split_hint: str = ""


@dataclass(frozen=True, slots=True)
class Listing:
    """A file that rows were read from: a table, a manifest, a transcript."""

    path: str


@dataclass(frozen=True, slots=True)
class Unread:
    """A file, a folder, a column or a line that looks like data, and gave no row."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Move:
    """A listing names an absolute folder that is not here, and another was taken for it."""

    written: str
    found: str
    shared: int  # how many folder names at the ends of the two are the same


Row = Entry | Rejection
Item = Row | Listing | Unread | Move  # what a reader yields
Reader = Callable[[], Iterable[Item]]
Sets = dict[str, Reader]  # by name, and not yet read


class Unusable(Exception):
    """A row cannot be used. The message says why, and what to do."""
