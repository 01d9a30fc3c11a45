"""Files of transcripts: lines with an id, plain lines, tables, JSON, and sclite's three formats."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from stapes.corpus.formats.keyed import split_key
from stapes.errors import StapesError, some_of
from stapes.files import write_lines
from stapes.scoring import timed
from stapes.text_files import raw_lines, uncompressed_name

Form = Literal["lines", "table", "trn", "stm", "ctm"]

ID_LAST = re.compile(r"\(([^\s()]+)\)$")
FILE_BEFORE_TAB = re.compile(r"[^\t]+\.[A-Za-z][A-Za-z0-9]{1,3}\t")
SEPARATOR_OR_JSON = re.compile(r"[\t,;|]|^\s*[{\[]")
HEADER_REMEDY = "Start it with a header such as 'id,text', or name yours in prepare.columns."


class Row(NamedTuple):
    place: str
    id: str
    text: str
    speaker: str = ""
    subset: str = ""
    translation: str = ""
    aliases: Sequence[str] = ()  # what another file may call it


@dataclass
class Transcripts:
    """Everything is by id. The texts are as the file has them."""

    texts: dict[str, str] = field(default_factory=dict)
    speakers: dict[str, str] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)
    translations: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)  # such as its audio's path

    @classmethod
    def of(cls, found: Iterable[Row]) -> "Transcripts":
        transcripts = cls()
        for one in found:
            if one.id in transcripts.texts:
                raise StapesError(f"{one.place}: '{one.id}' appears twice. Keep one for each id.")
            transcripts.texts[one.id] = one.text
            if one.speaker:
                transcripts.speakers[one.id] = one.speaker
            if one.subset:
                transcripts.subsets[one.id] = one.subset
            if one.translation:
                transcripts.translations[one.id] = one.translation
            if one.aliases:
                transcripts.aliases[one.id] = list(one.aliases)
        return transcripts


class TranscriptFile:
    """A file, which is read once and so may be a pipe, and the form that it has."""

    def __init__(
        self, path: Path, hypotheses: bool = False, columns: Mapping[str, str] | None = None
    ) -> None:
        """Of `hypotheses`, a column such as NeMo's `pred_text` is read in place of the text."""
        self.path, self.holds_hypotheses, self.columns = path, hypotheses, columns or {}
        self.raw = list(raw_lines(path))
        self.suffix = Path(uncompressed_name(path)).suffix.lower()

    @cached_property
    def lines(self) -> list[tuple[str, str]]:
        """Each after its place, without blank lines and sclite's comments."""
        stripped = ((number, line.strip()) for number, line in self.raw)
        return [(f"{self.path}:{n}", line) for n, line in stripped if line and line[:2] != ";;"]

    @cached_property
    def form(self) -> Form:
        """By the file's name, or else by its content. A manifest is a table too."""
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
        from stapes.scoring.rows import read_rows  # which plain lines need not wait for

        uncommented = [(number, line) for number, line in self.raw if line[:2] != ";;"]
        return read_rows(self.path, uncommented, self.holds_hypotheses, self.columns)

    def transcripts(self) -> Transcripts:
        """A CTM gives each recording's words as one transcript."""
        found: Iterable[Row]
        match self.form:
            case "table":
                found = self._rows or ()
            case "trn":
                found = _from_trn(self.lines)
            case "ctm":
                found = _from_ctm(self.path, self.lines)
            case "stm":
                raise StapesError(
                    f"{self.path}: is an STM, which is a reference for error rates. Give it as "
                    "--ref, with a CTM as --hyp."
                )
            case "lines":
                self._refuse_unread_table()
                found = (Row(*line) for line in self.ids_and_texts)
        return Transcripts.of(found)

    @cached_property
    def ids_and_texts(self) -> list[tuple[str, str, str]]:
        """Each line's place, id and text. An id that has spaces, such as a path, ends at a tab."""
        filled = [(n, line.lstrip()) for n, line in self.raw if line.strip() and line[:2] != ";;"]
        is_tabbed = all("\t" in line for _, line in filled) and any(
            "\t" in line.rstrip() for _, line in filled
        )
        found = []
        for number, line in filled:
            if is_tabbed or FILE_BEFORE_TAB.match(line):
                key, _, text = line.partition("\t")
            else:
                key, text = split_key(line.rstrip(), None)
            found.append((f"{self.path}:{number}", key.strip(), text.strip()))
        return found

    def _refuse_unread_table(self) -> None:
        """Its header would be scored as an utterance, or its speakers and times as words."""
        cells = [line.split("\t") for _, line in self.lines]
        widths = set(map(len, cells))
        # With no space anywhere, the tabs may only set the words apart.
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
    return TranscriptFile(path, hypotheses).transcripts()


def _has_ids_last(lines: list[str]) -> bool:
    """Kaldi's lines may end with a bracket too, such as (laughs), but not each with another."""
    ends = {match[1] for line in lines if line[-1] == ")" and (match := ID_LAST.search(line))}
    return len(ends) > len(lines) / 2 and (len(lines) > 1 or any(map(str.isdigit, "".join(ends))))


def _from_trn(lines: timed.Lines) -> Iterator[Row]:
    for place, line in lines:
        if not (match := ID_LAST.search(line)):
            raise StapesError(f"{place}: does not end with its id. Add it, in brackets.")
        key = match[1].lower()
        # sclite's conventions: the speaker stands before a dash, or in the first three places.
        speaker = re.split("[-_]", key)[0] if re.search("[-_]", key) else key[:3]
        yield Row(place, key, line[: match.start()], speaker)


def _from_ctm(path: Path, lines: timed.Lines) -> Iterator[Row]:
    channels = timed.read_ctm(lines)
    has_several = len({recording for recording, _ in channels}) < len(channels)
    first = 0 if any(channel == "0" for _, channel in channels) else 1
    for (recording, channel), words in channels.items():
        text = " ".join(word.text for word in words)
        if not has_several:
            yield Row(str(path), recording, text)
            continue
        # A table counts channels from 0, so its id `call-1` may well be this file's channel 2.
        number = timed.channel_number(channel)
        name = f"ch{int(number) - first}" if number.isdecimal() else channel
        yield Row(str(path), f"{recording}-{name}", text, aliases=[f"{recording}-{channel}"])


def write_transcripts(path: Path, transcripts: Mapping[str, str]) -> None:
    write_lines(path, (f"{key} {text}".rstrip() for key, text in transcripts.items()))


def require_pairs(
    wanted: Collection[str], given: Collection[str], references: Path, hypotheses: Path
) -> None:
    """For a score that has no value for a missing hypothesis."""
    if not wanted or (unpaired := sorted({*wanted} ^ {*given})):
        which = f"{some_of(unpaired)} is in one alone" if wanted else "that has none"
        raise StapesError(f"{hypotheses}: must have each id of {references}, but {which}.")
