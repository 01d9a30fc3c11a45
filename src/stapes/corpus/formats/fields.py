"""From a row with named fields, in a table or in JSON, to an entry."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Row, Unusable
from stapes.corpus.locate import Locator
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError, suggest

# Spellings, without case, spaces or punctuation.
NAMES = {
    "id": "id key uttid utt utteranceid segmentid clipid",
    "audio": "audio audiofilepath audiopath audiofile audiofilename wav wavpath wavfile "
    "wavfilename path filepath file filename",
    "features": "featpath",
    "text": "text txt transcript transcription sentence wrd words",
    "speaker": "speaker speakerid speakername spk spkid clientid",
    "start": "start starttime begin offset onset from",
    "end": "end endtime stop to",
    "duration": "duration dur",
    "split": "split",
    "translation": "translation tgttext targettext",
    "language": "language targetlanguage tgtlang",
    "document": "document documentid docid session conversation conversationid",
    "accent": "accent accents dialect",
}
# Beside audio these may mean anything, such as where it was recorded.
WRITTEN_ROLES = dict.fromkeys(("source", "src", "srctext", "sourcetext"), "text")
WRITTEN_ROLES |= dict.fromkeys(("target", "tgt"), "translation")
EXTRAS = ("translation", "language", "document", "accent")  # never a reason to refuse speech
ROLES = {spelling: role for role, spellings in NAMES.items() for spelling in spellings.split()}
TIMES = ("start", "end", "duration")
UNITS = ("s", "sec", "secs", "seconds", "ms", "milliseconds")
ROLES |= {name + unit: role for name, role in ROLES.items() if role in TIMES for unit in UNITS}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _roles(names: Iterable[str], settings: PrepareSettings) -> list[tuple[str, str]]:
    chosen: dict[str, str] = {_plain(name): role for role, name in settings.columns.items()}
    names = list(names)
    spoken = any((ROLES | chosen).get(_plain(name)) in ("audio", "features") for name in names)
    known = ROLES if spoken else ROLES | WRITTEN_ROLES
    usual = {name: role for name, role in known.items() if role not in settings.columns}
    return [(role, name) for name in names if (role := (usual | chosen).get(_plain(name)))]


def is_header(names: Iterable[str], settings: PrepareSettings) -> bool:
    roles = {role for role, _ in _roles(names, settings)}
    return "text" in roles and bool(roles & {"audio", "features", "translation"})


def choose_columns(names: Iterable[str], place: str, settings: PrepareSettings) -> dict[str, str]:
    """The name that each role has here."""
    names, columns = list(names), dict[str, str]()
    for role, name in _roles(names, settings):
        if role in columns and role in EXTRAS:
            columns[role] = name if _plain(name) == role else columns[role]
            continue
        if role in columns:
            raise StapesError(
                f"{place}: both '{columns[role]}' and '{name}' could be the {role}. Rename one, "
                f"or choose with prepare.columns.{role}."
            )
        columns[role] = name
    for role, name in settings.columns.items():
        if role not in columns:
            raise Unusable(f"it has no '{name}' for prepare.columns.{role}. {suggest(name, names)}")
    for role in ("text", "audio"):
        if role not in columns and (
            role == "text" or not columns.keys() & {"features", "translation"}
        ):
            raise Unusable(
                f"it has no '{role}'. Add that, or name yours in prepare.columns.{role}."
            )
    return columns


class RowReader:
    def __init__(self, listing: Path, settings: PrepareSettings, duration_cuts: bool) -> None:
        """`duration_cuts`: as in NeMo, a duration with no start takes only that much of a file."""
        self.locate, self.duration_cuts = Locator(listing), duration_cuts
        self.columns = lru_cache(64)(lambda names: choose_columns(names, str(listing), settings))

    def __call__(self, row: Mapping[str, Any], place: str) -> Row:
        key = split = ""
        try:
            columns = self.columns(tuple(row))
            key, split = _word(row, columns, "id"), _word(row, columns, "split")
            entry = self._entry(key, row, columns, place)
            entry.split = split
            return entry
        except Unusable as fault:
            return Rejection(key, str(fault), place, split)

    def _entry(
        self, key: str, row: Mapping[str, Any], columns: dict[str, str], place: str
    ) -> Entry:
        entry = Entry(key, "", _word(row, columns, "text"), _word(row, columns, "speaker"), place)
        if row[columns["text"]] is None:
            raise Unusable('its text is null. Give it one, or "" for no speech.')
        extras = {
            role: columns[role]
            for role in EXTRAS
            if role in columns and type(row[columns[role]]) in (str, int)
        }
        values = (_word(row, extras, role) for role in EXTRAS)
        entry.translation, language, entry.document, entry.accent = values
        entry.language = entry.translation and language
        if not columns.keys() & {"audio", "features"}:
            if not entry.translation:
                raise Unusable("it has no translation. Fill that in.")
            return entry
        if "audio" not in columns:
            entry.audio, entry.matrix = matrix_at(_word(row, columns, "features"), self.locate)
            return entry
        if not (audio := _word(row, columns, "audio")):
            if "checksum" in row:  # written text, in one of our own manifests
                return entry
            raise Unusable("it names no audio file. Fill that in.")
        entry.audio = self.locate(audio)
        start, end, duration = (
            seconds(row[columns[role]], columns[role]) if role in columns else None
            for role in TIMES
        )
        if end is None and duration is not None and (start is not None or self.duration_cuts):
            end = (start or 0) + duration
        elif start is None and end is None:
            entry.stated = duration
        entry.start, entry.end = start or 0.0, end
        if "checksum" in row:  # one of our own manifests
            _copy_places(row, entry)
        elif type(row.get("channel")) is int:
            entry.channel = abs(row["channel"])
        return entry


def _copy_places(row: Mapping[str, Any], entry: Entry) -> None:
    try:
        entry.channel, entry.matrix = (
            None if row.get(name) is None else abs(int(row[name])) for name in ("channel", "matrix")
        )
        if row.get("member"):
            offset, size = row["member"]
            entry.member = abs(int(offset)), abs(int(size))
    except (TypeError, ValueError):
        raise Unusable("its channel, member or matrix is not whole numbers. Mend it.") from None


def _word(row: Mapping[str, Any], columns: Mapping[str, str], role: str) -> str:
    value = row[columns[role]] if role in columns else None
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict | list | bool):
        raise Unusable(f"its {columns[role]} is not text. Put it in quotes.")
    return "" if value is None else str(value)


def seconds(value: Any, name: str) -> float | None:
    """From a number, or text such as `1.5`, `1,5` or `0:01:02.5`."""
    if value is None or value == "":
        return None
    in_ms = _is_milliseconds(name)
    if isinstance(value, str):
        if in_ms and re.fullmatch(r"\d{1,3}[.,]\d{3}", value.strip()):
            raise Unusable(f"its {name} is {value}, which may be thousands. Remove the separator.")
        try:
            parts = [float(part) for part in value.replace(",", ".").split(":", 2)]
            value = sum(part * 60**power for power, part in enumerate(reversed(parts)))
        except ValueError:
            pass
    if type(value) not in (int, float) or not 0 <= value < 1e13:
        raise Unusable(f"its {name} is {str(value)[:40]!r}. Give seconds, such as 1.5.")
    return value / 1000 if in_ms else float(value)


@lru_cache
def _is_milliseconds(name: str) -> bool:
    return _plain(name).endswith(("ms", "milliseconds"))


def matrix_at(written: str, locate: Locator) -> tuple[str, int]:
    """The archive and the offset in a reference such as `feats.ark:13`."""
    if written.endswith(("|", "]")):
        raise Unusable("it is a command or a range of rows. Write it out with copy-feats.")
    path, colon, offset = written.rpartition(":")
    if colon and offset.isdecimal() and len(offset) < 19:
        return locate(path), int(offset)
    return locate(written), 0
