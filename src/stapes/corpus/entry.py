"""What a source says of an utterance, before its audio has been looked at."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stapes.corpus.manifest import Rejection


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


Row = Entry | Rejection
Sets = dict[str, Callable[[], Iterable[Row]]]  # by name, and not yet read


class Unusable(Exception):
    """A row cannot be used. The message says why, and what to do."""
