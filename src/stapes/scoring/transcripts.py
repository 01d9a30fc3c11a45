"""Reading transcripts: Kaldi-style lines, plain lines, tables, JSON, and trn, STM and CTM."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from stapes.corpus.formats import stm
from stapes.corpus.formats.keyed import split_key
from stapes.errors import StapesError, some_of
from stapes.io.files import write_lines
from stapes.io.text_files import raw_lines, uncompressed_name
from stapes.scoring import timed

Form = Literal["lines", "table", "trn", "stm", "ctm"]

ID_LAST = re.compile(r"\(([^\s()]+)\)$")
FILE_BEFORE_TAB = re.compile(r"[^\t]+\.[A-Za-z][A-Za-z0-9]{1,3}\t")
SEPARATOR_OR_JSON = re.compile(r"[\t,;|]|^\s*[{\[]")
HEADER_REMEDY = "Start it with a header such as 'id,text', or name yours in prepare.columns."


class Row(NamedTuple):
    """One transcript, with its file and line in `place`."""

    place: str
    id: str
    text: str
    speaker: str = ""
    subset: str = ""
    translation: str = ""
    aliases: Sequence[str] = ()  # other ids that the other file may use for it


@dataclass
class Transcripts:
    """The content of a transcript file. Each dict is keyed by utterance id.

    The texts are as the file has them, not normalised.
    """

    texts: dict[str, str] = field(default_factory=dict)
    speakers: dict[str, str] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)
    translations: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)  # such as its audio's path

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Transcripts":
        """Collect rows, and raise `StapesError` if an id appears twice."""
        transcripts = cls()
        for row in rows:
            if row.id in transcripts.texts:
                raise StapesError(f"{row.place}: '{row.id}' appears twice. Keep one for each id.")
            transcripts.texts[row.id] = row.text
            if row.speaker:
                transcripts.speakers[row.id] = row.speaker
            if row.subset:
                transcripts.subsets[row.id] = row.subset
            if row.translation:
                transcripts.translations[row.id] = row.translation
            if row.aliases:
                transcripts.aliases[row.id] = list(row.aliases)
        return transcripts


class TranscriptFile:
    """A file of transcripts, whose format is detected. It is read once, so it may be a pipe.

    Args:
        path: The file.
        hypotheses: Whether it holds hypotheses. Then a column such as NeMo's `pred_text` is read in
            place of the text.
        columns: The user's `prepare.columns`, for a table.
    """

    def __init__(
        self, path: Path, hypotheses: bool = False, columns: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.holds_hypotheses, self.columns = path, hypotheses, columns or {}
        self.raw = list(raw_lines(path))
        self.suffix = Path(uncompressed_name(path)).suffix.lower()

    @cached_property
    def lines(self) -> list[tuple[str, str]]:
        """The (place, line) pairs, without blank lines and sclite's `;;` comments."""
        stripped = ((number, line.strip()) for number, line in self.raw)
        return [(f"{self.path}:{n}", line) for n, line in stripped if line and line[:2] != ";;"]

    @cached_property
    def form(self) -> Form:
        """The format, by the file's suffix or else its content. A JSON manifest is a `table`."""
        named: dict[str, Form] = {".trn": "trn", ".stm": "stm", ".ctm": "ctm"}
        if self.suffix in named:
            return named[self.suffix]
        if self._rows is not None:
            return "table"
        if timed.all_fit(timed.CTM_LINE, self.lines):
            return "ctm"
        if timed.all_fit(timed.STM_LINE, self.lines):
            return "stm"
        return "trn" if _has_ids_last([line for _, line in self.lines]) else "lines"

    @cached_property
    def _rows(self) -> list[Row] | None:
        if not any(SEPARATOR_OR_JSON.search(line) for _, line in self.raw):
            return None
        from stapes.scoring.rows import read_rows  # imported late: plain lines do not need it

        uncommented = [(number, line) for number, line in self.raw if line[:2] != ";;"]
        return read_rows(self.path, uncommented, self.holds_hypotheses, self.columns)

    def transcripts(self) -> Transcripts:
        """Parse the file. A CTM gives one transcript for each channel of each recording."""
        rows: Iterable[Row]
        match self.form:
            case "table":
                rows = self._rows or ()
            case "trn":
                rows = _from_trn(self.lines)
            case "ctm":
                rows = _from_ctm(self.path, self.lines)
            case "stm":
                raise StapesError(
                    f"{self.path}: is an STM, which is a reference for error rates. Give it as "
                    "--ref, with a CTM as --hyp."
                )
            case "lines":
                self._refuse_unread_table()
                rows = (Row(*line) for line in self.ids_and_texts)
        return Transcripts.of(rows)

    @cached_property
    def ids_and_texts(self) -> list[tuple[str, str, str]]:
        """Each line's place, id and text. An id that has spaces, such as a path, ends at a tab."""
        filled = [(n, line.lstrip()) for n, line in self.raw if line.strip() and line[:2] != ";;"]
        is_tabbed = all("\t" in line for _, line in filled) and any(
            "\t" in line.rstrip() for _, line in filled
        )
        parsed = []
        for number, line in filled:
            if is_tabbed or FILE_BEFORE_TAB.match(line):
                key, _, text = line.partition("\t")
            else:
                key, text = split_key(line.rstrip(), None)
            parsed.append((f"{self.path}:{number}", key.strip(), text.strip()))
        return parsed

    def _refuse_unread_table(self) -> None:
        """Refuse a table whose header was not recognised.

        Read as lines, its header would be scored as an utterance, or its speakers and times as
        words.
        """
        cells = [line.split("\t") for _, line in self.lines]
        widths = set(map(len, cells))
        # With no space anywhere, the tabs may just separate the words.
        has_columns = self.suffix == ".tsv" or any(" " in line for _, line in self.lines)
        is_wide = has_columns and len(widths) == 1 and widths.pop() > 2
        has_odd_header = False
        if self.suffix == ".tsv" and cells:
            from stapes.scoring.rows import names_a_text

            has_odd_header = names_a_text(cells[0])
        if self.suffix == ".csv" or is_wide or has_odd_header:
            raise StapesError(
                f"{self.path}: has no header that names an id and a text. {HEADER_REMEDY}"
            )


def read_transcripts(path: Path, hypotheses: bool = False) -> Transcripts:
    """Read a file of transcripts in any known format. See `TranscriptFile` for `hypotheses`."""
    return TranscriptFile(path, hypotheses).transcripts()


def _has_ids_last(lines: list[str]) -> bool:
    """Whether the lines are trn, which ends each with `(id)`.

    Kaldi's lines may end with a bracket too, such as (laughs), but not each with a different one.
    """
    ends = {match[1] for line in lines if line[-1] == ")" and (match := ID_LAST.search(line))}
    return len(ends) > len(lines) / 2 and (len(lines) > 1 or any(map(str.isdigit, "".join(ends))))


def _from_trn(lines: stm.Lines) -> Iterator[Row]:
    for place, line in lines:
        if not (match := ID_LAST.search(line)):
            raise StapesError(f"{place}: does not end with its id. Add it, in brackets.")
        key = match[1].lower()
        # sclite's conventions: the speaker stands before a dash, or in the first three places.
        speaker = re.split("[-_]", key)[0] if re.search("[-_]", key) else key[:3]
        yield Row(place, key, line[: match.start()], speaker)


def _from_ctm(path: Path, lines: stm.Lines) -> Iterator[Row]:
    channels = timed.read_ctm(lines)
    has_several = len({recording for recording, _ in channels}) < len(channels)
    first = 0 if any(channel == "0" for _, channel in channels) else 1
    for (recording, channel), words in channels.items():
        text = " ".join(word.text for word in words)
        if not has_several:
            yield Row(str(path), recording, text)
            continue
        # A table counts channels from 0, so its id `call-1` may well be this file's channel 2.
        number = stm.channel_number(channel)
        name = f"ch{int(number) - first}" if number.isdecimal() else channel
        yield Row(str(path), f"{recording}-{name}", text, aliases=[f"{recording}-{channel}"])


def write_transcripts(path: Path, transcripts: Mapping[str, str]) -> None:
    """Write a line of `id text` for each transcript, as in Kaldi's `text` file."""
    write_lines(path, (f"{key} {text}".rstrip() for key, text in transcripts.items()))


def require_pairs(
    reference_ids: Collection[str],
    hypothesis_ids: Collection[str],
    references: Path,
    hypotheses: Path,
) -> None:
    """Raise `StapesError` unless both files have the same ids, and at least one.

    It is for metrics that cannot score a missing hypothesis. The paths are for the message.
    """
    if not reference_ids or (unpaired := sorted({*reference_ids} ^ {*hypothesis_ids})):
        which = f"{some_of(unpaired)} is in one alone" if reference_ids else "that has none"
        raise StapesError(f"{hypotheses}: must have each id of {references}, but {which}.")
