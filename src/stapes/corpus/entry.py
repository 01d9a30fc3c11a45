"""What a corpus format's reader yields: a row for each utterance, and facts about the source."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Entry:
    """An utterance as the source describes it, before its audio has been opened.

    Attributes:
        id: The utterance's id. If it is empty, one is made from the audio file's name.
        audio: The path of the audio file, or a shell command if `piped`. Empty for text-only data.
        text: The transcript, not yet normalised.
        speaker: The speaker's id, or empty if it is not known.
        where: The row's place in the source, as `FILE:LINE` or `FILE`. Messages show it.
        start: Where the utterance starts in the recording, in seconds.
        end: Where it ends, in seconds. None means the end of the file.
        stated_duration: The whole file's duration in seconds, if the source gives it.
        channel: The channel to read, counted from 0. None means a mix of all channels.
        member: The audio's offset and size in bytes, if `audio` is a tar file.
        matrix: The features' offset in bytes, if `audio` is a Kaldi archive.
        piped: Whether `audio` is a shell command that writes the audio, as in Kaldi's `wav.scp`.
        split: `train`, `dev` or `test`, if the row itself says. Otherwise its set's name decides.
        translation: The translation of `text`.
        language: The language of the translation.
        document: The document or conversation that the utterance belongs to.
        accent: The speaker's accent.
        no_words: Whether an empty `text` means that nothing is said, as it does in Kaldi, and not
            that the row is still to be transcribed.
        labelled_by_model: The model that wrote `text`, if one did. It is then only trained on.
    """

    id: str
    audio: str
    text: str
    speaker: str
    where: str
    start: float = 0.0
    end: float | None = None
    stated_duration: float | None = None
    channel: int | None = None
    member: tuple[int, int] | None = None
    matrix: int | None = None
    piped: bool = False
    split: str = ""
    translation: str = ""
    language: str = ""
    document: str = ""
    accent: str = ""
    no_words: bool = False
    labelled_by_model: str = ""

    # Stapes sets the remaining fields itself, and ignores a plugin's values for them.
    subset: str = ""  # the name of its set, if its split has several sets
    # In seconds. If the file ends less than this after `end`, it is read whole, because `end` was
    # only the file's duration, rounded down.
    rounding: float = 0.0
    noisy: str = ""  # the path of a noisy copy of `audio`, which is then the clean speech
    cell: tuple[str, int] | None = None  # the audio's column and row, if `audio` is a Parquet file
    written_path: str = ""  # `audio` as the listing spells it
    # The times that the row does not give. They matter if other rows use the same recording.
    missing_times: Literal["", "start", "end", "times"] = ""
    # The difference of two unrecognised columns named like a start and an end. Its unit is unknown.
    possible_length: float | None = None
    split_hint: str = ""  # used only if nothing else in the source names a split
    columns: dict[str, str] | None = None  # its short cells in a table's other columns, by name


@dataclass(slots=True)
class Rejection:
    """A row that cannot be used. It is counted, and listed in `rejected.jsonl`.

    Attributes:
        id: The utterance's id, or empty if it is not known.
        reason: What is wrong and how to mend it, such as "it has no transcript. Add one."
        where: The row's place in the source, as `FILE:LINE` or `FILE`.
        split: `train`, `dev` or `test`, if the row itself says. Otherwise its set's name decides.
        kind: Set by Stapes. A `fault` is a loss to its split. The other kinds lose nothing: a
            `held_out` row is left out of training because dev or test has it, a `repeat` is in its
            dev or test set already, and one `outside_share` is beyond `prepare.train_share`.
        subset: Set by Stapes: the name of its set, if its split has several sets.
    """

    id: str
    reason: str
    where: str
    split: str = ""
    kind: Literal["fault", "held_out", "repeat", "outside_share"] = "fault"
    subset: str = ""


@dataclass(slots=True)
class RejectedFields(Rejection):
    """A rejected table row with its clues to a split, so that its loss counts against that one."""

    written_path: str = ""
    split_hint: str = ""


@dataclass(frozen=True, slots=True)
class Listing:
    """A file that the reader used, such as a table, a manifest or a transcript.

    An edit to it reruns `prepare`, and it is not reported as unread.
    """

    path: str


@dataclass(frozen=True, slots=True)
class Unread:
    """A file, folder, column or line that looks like data, but gave no row.

    It is shown as a warning, and listed in `unread.jsonl`.
    """

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Move:
    """A listing names an absolute folder that does not exist here, and another one stood in."""

    written: str
    found: str
    shared: int  # how many folder names at the ends of the two paths are the same


@dataclass(frozen=True, slots=True)
class PluginUse:
    """A plugin's corpus format read this set, so the source's fingerprint depends on its code."""

    name: str


Row = Entry | Rejection
Item = Row | Listing | Unread | Move | PluginUse  # what a reader yields
Reader = Callable[[], Iterable[Item]]  # reads one set
Sets = dict[str, Reader]  # a source's sets by name, such as `train` or `dev-clean`, not yet read


class Unusable(Exception):
    """A row cannot be used. The message says why, and what to do."""
