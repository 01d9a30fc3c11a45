"""Turning a row of a table, or a JSON object, into an `Entry`."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stapes.corpus.entry import Entry, Item, Listing, RejectedFields, Row, Unread, Unusable
from stapes.corpus.formats.columns import (
    EXTRAS,
    SPLIT_LIKE,
    Columns,
    choose_columns,
    plain,
    possible_times,
)
from stapes.corpus.formats.names import split_named
from stapes.corpus.locate import Locator
from stapes.corpus.relative_audio import RelativeAudio
from stapes.errors import some_of

log = logging.getLogger(__name__)

Fields = Mapping[str, object]  # a row's values by their names

# Text copied from a page or a file dialog brings these along: zero-width spaces and bidi marks.
INVISIBLE = (
    "\u061c\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
ALL_CHANNELS = ("", "mono", "stereo", "both", "all", "mix", "average")
LATEST = 1e13  # a larger number is not accepted as a time
SCALARS, LONGEST_CELL = (str, int, float, bool), 60  # what is kept of the other columns
TIME_MARKS = str.maketrans(",\uff0c\uff0e\u066b\uff1a", "....:")  # also full-width and Arabic
NUMBER_OR_TIME = re.compile(r"\[?[0-9.,: >-]*(m?s)?\]?")


@dataclass(frozen=True)
class _Layout:
    """What can be worked out once for all the rows that have the same column names."""

    columns: Columns
    extras: list[tuple[str, str]]  # the role and the name of each optional column
    others: list[str]  # the columns that have no role
    split_like: list[str]  # unused columns whose names suggest that they hold the split
    has_other_numbers: bool  # in a column that is not read, and so may hold times
    possible_times: list[str]  # two such columns that are named like a start and an end
    is_prepared: bool  # it is a manifest that `prepare` wrote


class RowReader:
    """Turns the rows of one listing into entries, and records the columns that it does not use.

    Args:
        listing: The table or manifest that the rows come from.
        chosen: The user's `prepare.columns`.
        duration_cuts: Whether a duration with no start selects only that much of a file, as in
            NeMo. Otherwise it states the whole file's length.
        id_suffices: Whether only the texts are wanted, so that a row need name no audio.
    """

    def __init__(
        self, listing: Path, chosen: Columns, duration_cuts: bool, id_suffices: bool = False
    ) -> None:
        self.listing, self.chosen, self.locate = str(listing), chosen, Locator(listing)
        self.absolute = RelativeAudio(listing)
        self.duration_cuts, self.id_suffices = duration_cuts, id_suffices
        self.layouts: dict[tuple[str, ...], _Layout] = {}
        self.languages: list[str] = []  # of Hugging Face's pairs, source first
        self.unused: dict[str, bool] = {}  # False for a column that proved to hold splits

    def __call__(self, row: Fields, place: str) -> Row:
        """Return the entry for one row, or its rejection. `place` is its file and line."""
        key = split = written = hint = ""
        try:
            if isinstance(pair := row.get("translation"), dict) and "audio" not in row:
                row = self._with_pair(row, pair)
            layout = self.layouts.get(tuple(row)) or self._add_layout(row)
            for name in layout.split_like:
                if not hint and (hint := split_named(str(row[name])) or ""):
                    self.unused[name] = False
            key, split = _name(row, layout, "id"), _name(row, layout, "split")
            written = _name(row, layout, "audio")
            if layout.is_prepared:
                absolute = self.absolute(written)
                written = absolute if absolute == written or os.path.lexists(absolute) else written
            entry = self._entry(key, written, row, layout, place)
        except Unusable as fault:
            return RejectedFields(
                key, str(fault), place, split, written_path=written, split_hint=hint
            )
        entry.split, entry.split_hint = split, hint
        if layout.is_prepared and isinstance(kept := row.get("columns"), dict):
            entry.columns = _short_cells(kept, kept)
        elif layout.others and entry.audio and split_named(split or hint) != "train":
            entry.columns = _short_cells(row, layout.others)
        return entry

    def remarks(self) -> Iterator[Item]:
        """Yield the listing, its moved folders and its unused columns, after the last row."""
        yield Listing(self.listing)
        yield from self.locate.moves
        if self.languages:
            log.info("%s: %s is translated by %s.", self.listing, *self.languages)
        if names := [f"'{name}'" for name, unused in self.unused.items() if unused and name]:
            noun = "columns" if len(names) > 1 else "column"
            yield Unread(
                self.listing,
                f"the {noun} {some_of(names, 20)} will serve only to group the errors in a report. "
                "For another use, say which in prepare.columns.",
            )

    def _with_pair(self, row: Fields, pair: Fields) -> Fields:
        """Unfold Hugging Face's `{"translation": {"de": ..., "en": ...}}` into two columns."""
        others = {name: value for name, value in row.items() if name != "translation"}
        if self.chosen.get("text") in pair:
            return {**others, **pair}
        if len(pair) == 2 and not self.languages:
            self.languages = sorted(pair)
        if not pair or sorted(pair) != self.languages:
            raise Unusable(
                f"its translation has {some_of(sorted(pair)) or 'no language'}. Choose two, as "
                "with prepare.columns.text=de prepare.columns.translation=en."
            )
        source, target = (pair[language] for language in self.languages)
        return others | {"text": source, "translation": target}

    def _add_layout(self, row: Fields) -> _Layout:
        columns = choose_columns(row, self.listing, self.chosen, self.id_suffices)
        if "audio" in columns:
            columns.pop("features", None)
        is_prepared = "checksum" in row and {"id", "audio", "start", "speaker"} <= row.keys()
        unused = [] if is_prepared else [name for name in row if name not in columns.values()]
        self.unused = dict.fromkeys(unused, True) | self.unused
        self.layouts[tuple(row)] = layout = _Layout(
            columns,
            [(role, columns[role]) for role in EXTRAS if role in columns],
            [name for name in unused if name and not SPLIT_LIKE.fullmatch(plain(name))],
            [name for name in unused if SPLIT_LIKE.fullmatch(plain(name))],
            any(_may_be_times(row[name]) for name in unused if name),
            possible_times(unused),
            is_prepared,
        )
        return layout

    def _entry(self, key: str, written: str, row: Fields, layout: _Layout, place: str) -> Entry:
        columns = layout.columns
        if "text" in columns and row[columns["text"]] is None:
            raise Unusable("its text is null. Transcribe it, or remove the row.")
        text = _text(row, columns["text"]) if "text" in columns else ""
        entry = Entry(key, "", text, _name(row, layout, "speaker"), place)
        for role, name in layout.extras:
            if role == "labelled_by_model":  # a model's name, or a yes or no
                entry.labelled_by_model = _labelling_model(row[name])
            elif type(row[name]) in (str, int):
                setattr(entry, role, _text(row, name))
            elif row[name] is not None:
                self.unused[name] = True
        entry.language = entry.translation and entry.language
        if "features" in columns:
            entry.written_path = _name(row, layout, "features")
            entry.audio, entry.matrix = matrix_at(entry.written_path, self.locate)
        elif written:
            entry.written_path, entry.audio = written, self.locate(written)
            if layout.is_prepared and "noisy_checksum" in row:
                entry.noisy = self.absolute(str(row.get("noisy", "")))
            elif "noisy" in columns:
                if not (noisy := _name(row, layout, "noisy")):
                    raise Unusable("it names no noisy file. Fill that in.")
                entry.noisy = self.locate(noisy)
            self._set_times(entry, row, layout)
            if "channel" in columns:
                self._set_channel(entry, row[columns["channel"]], columns["channel"])
            if layout.is_prepared:
                _copy_archive_offsets(row, entry)
                entry.no_words = not entry.text
        elif not (layout.is_prepared or (self.id_suffices and key)):  # these need no audio
            if "audio" in columns:
                raise Unusable("it names no audio file. Fill that in.")
            if not entry.translation:
                lacking = "translation" if "translation" in columns else "id"
                raise Unusable(f"it has no {lacking}. Fill that in.")
        return entry

    def _set_times(self, entry: Entry, row: Fields, layout: _Layout) -> None:
        start, end = _time(row, layout, "start"), _time(row, layout, "end")
        duration = _time(row, layout, "duration")
        if start is not None:
            entry.start = start
            entry.end = start + duration if end is None and duration is not None else end
            if entry.end is None:
                entry.missing_times = "end"
        elif end is not None:
            entry.end, entry.missing_times = end, "start"
        else:
            if duration and self.duration_cuts:
                entry.end, entry.rounding = duration, 1.0 if duration.is_integer() else 0.1
            else:
                entry.stated_duration = duration
            if layout.has_other_numbers:
                entry.missing_times = "times"
            if layout.possible_times:
                with suppress(Unusable):
                    start, end = (seconds(row[name], "") for name in layout.possible_times)
                    entry.possible_length = end and end - (start or 0)

    def _set_channel(self, entry: Entry, value: object, name: str) -> None:
        if isinstance(value, list):
            value = value[0] if len(value) == 1 else None
        word = "" if value is None else _trimmed(str(value)).lower()
        if number := re.fullmatch(r"(?:ch|channel)?[ _]?([0-9]{1,3})(?:[.,]0+)?", word):
            entry.channel = int(number[1])
        elif word in CHANNELS:
            entry.channel = CHANNELS[word]
        elif word not in ALL_CHANNELS:  # a broadcaster, say, or a kind of line
            self.unused[name] = True
            if not entry.start:
                entry.missing_times = entry.missing_times or "times"


def _labelling_model(value: object) -> str:
    word = str(value or "").strip()
    if word.lower() in ("false", "no", "none", "0"):
        return ""
    return "a model" if word.lower() in ("true", "yes", "1") else word


def _short_cells(row: Fields, names: Iterable[str]) -> dict[str, str] | None:
    """The row's cells in these columns that could name a group, such as a device or an age."""
    cells = {name: str(row[name]).strip() for name in names if type(row[name]) in SCALARS}
    short = {name: cell for name, cell in cells.items() if 0 < len(cell) <= LONGEST_CELL}
    # Interned, since a million rows may repeat a few values.
    return {name: sys.intern(cell) for name, cell in short.items() if cell.isprintable()} or None


def _may_be_times(value: object) -> bool:
    if isinstance(value, dict):
        return any(isinstance(inner, int | float) for inner in value.values())
    return bool(NUMBER_OR_TIME.fullmatch(str(value)))


def _copy_archive_offsets(row: Fields, entry: Entry) -> None:
    match row.get("matrix"), row.get("member"):
        case None, None:
            pass
        case int(offset), None if offset >= 0:
            entry.matrix = offset
        case None, [int(offset), int(size)] if offset >= 0 and size >= 0:
            entry.member = offset, size
        case _:
            raise Unusable("its member or matrix is not whole numbers. Mend it.")


def _text(row: Fields, name: str) -> str:
    value = row[name]
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict | list | bool):
        raise Unusable(f"its {name} is not text. Put it in quotes.")
    return "" if value is None else str(value)


def _name(row: Fields, layout: _Layout, role: str) -> str:
    """The row's id, speaker, split or path, as `role` says. Empty if there is no such column."""
    name = layout.columns.get(role)
    return "" if name is None else _trimmed(_text(row, name))


def _trimmed(text: str) -> str:
    return text.strip() if text.isascii() else text.strip().strip(INVISIBLE).strip()


def _time(row: Fields, layout: _Layout, role: str) -> float | None:
    name = layout.columns.get(role)
    return None if name is None else seconds(row[name], name)


def seconds(value: object, name: str) -> float | None:
    """Parse a time in seconds, from a number or from text such as `1.5`, `1,5` or `0:01:02.5`.

    Args:
        value: A cell of a table, or a JSON value.
        name: The column's name, for messages. If it ends with `ms`, the value is in milliseconds.

    Returns:
        The time, or None for an empty cell.

    Raises:
        Unusable: If the value is not a time.
    """
    in_ms = _is_milliseconds(name)
    if type(value) is float and 0 <= value < LATEST and not in_ms:  # the usual case
        return value
    if isinstance(value, str) and (value := _trimmed(value)):
        if in_ms and re.fullmatch(r"\d{1,3}[.,]\d{3}", value):
            raise Unusable(f"its {name} is {value}, which may be thousands. Remove the separator.")
        try:
            parts = [float(part) for part in value.translate(TIME_MARKS).split(":", 2)]
            value = sum(part * 60**power for power, part in enumerate(reversed(parts)))
        except ValueError:
            pass
    if value is None or value == "":
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < LATEST:
        raise Unusable(f"its {name} is {str(value)[:40]!r}. Give seconds, such as 1.5.")
    return value / 1000 if in_ms else float(value)


@lru_cache
def _is_milliseconds(name: str) -> bool:
    return plain(name).endswith(("ms", "milliseconds"))


def matrix_at(written: str, locate: Locator) -> tuple[str, int]:
    """Return the archive's path and the byte offset, from a reference such as `feats.ark:13`."""
    if written.endswith(("|", "]")):
        raise Unusable("it is a command or a range of rows. Write it out with copy-feats.")
    path, colon, offset = written.rpartition(":")
    if colon and re.fullmatch("[0-9]{1,18}", offset):
        return locate(path), int(offset)
    return locate(written), 0
