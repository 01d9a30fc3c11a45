"""Running a plugin's corpus format: checking what it yields, and naming it when it goes wrong."""

import os
import re
import reprlib
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from operator import attrgetter
from pathlib import Path
from types import NoneType

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import (
    Entry,
    Item,
    Listing,
    PluginUse,
    Reader,
    Rejection,
    Row,
    Sets,
    Unread,
    Unusable,
)
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.fields import seconds
from stapes.corpus.locate import Locator
from stapes.errors import StapesError

LINE_NUMBER = re.compile(r"(:|, item )[0-9]+$")  # at the end of a row's `where`
TEXT_FIELDS = ("id", "text", "speaker", "split", "translation", "language", "document", "accent")
# The fields that a plugin may set in each kind of item, with the types that they may have.
FIELD_TYPES: dict[type, dict[str, tuple[type, ...]]] = {
    Entry: {
        **dict.fromkeys((*TEXT_FIELDS, "audio", "where", "labelled_by_model"), (str,)),
        "start": (Real,),
        **dict.fromkeys(("end", "stated_duration"), (Real, NoneType)),
        **dict.fromkeys(("channel", "matrix"), (Integral, NoneType)),
        "member": (tuple, NoneType),
        **dict.fromkeys(("piped", "no_words"), (bool,)),
    },
    Rejection: dict.fromkeys(("id", "reason", "where", "split"), (str,)),
    Listing: {"path": (str,)},
    Unread: dict.fromkeys(("where", "reason"), (str,)),
}
TYPE_NAMES = {Real: "a number", Integral: "an int", NoneType: "None"}
FIELD_VALUES = {kind: attrgetter(*types, "__class__") for kind, types in FIELD_TYPES.items()}
TEXTS_OF = attrgetter(*TEXT_FIELDS)


class FormatError(StapesError):
    """A plugin went wrong, or it is unclear which format to use. No fallback may hide this."""


def checked_format(name: str, plugin: CorpusFormat) -> CorpusFormat:
    """Wrap a plugin's format so that it behaves like a built-in one, or raises `FormatError`."""
    return CorpusFormat(f"{name}: {plugin.description}", partial(_find_sets, name, plugin))


def _find_sets(name: str, plugin: CorpusFormat, path: Path, settings: PrepareSettings) -> Sets:
    with _naming_plugin(name, path):
        sets: object = plugin.find_sets(path, settings) or {}
        if not isinstance(sets, Mapping) or not all(
            isinstance(key, str) and callable(read) for key, read in sets.items()
        ):
            raise StapesError(
                f"its find_sets returned {reprlib.repr(sets)}. Return a function for each set, as "
                "in {'train': partial(read, file)}, or {} for a path in another format."
            )
    return {key: partial(_read_set, name, path, read) for key, read in sets.items()}


@contextmanager
def _naming_plugin(name: str, path: Path) -> Iterator[None]:
    """Turn any error into a message that names the format, and the line of its code that failed."""
    try:
        yield
    except StapesError as error:
        raise FormatError(f"{path}: in the corpus format '{name}': {error}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        outside = [
            frame for frame in frames if frame.filename not in (__file__, frames[0].filename)
        ]
        # The first of these is the plugin's. Later ones may be in a library that it calls.
        in_plugin = [frame for frame in outside if frame.filename == outside[0].filename]
        line = f" at {in_plugin[-1].filename}:{in_plugin[-1].lineno}" if in_plugin else ""
        raise FormatError(
            f"{path}: the corpus format '{name}' failed{line} with {type(error).__name__}: "
            f"{error}. Mend the plugin, or the file that it reads."
        ) from None


def _read_set(name: str, path: Path, read: Reader) -> Iterator[Item]:
    files, valid_types = _SourceFiles(path), set[tuple[type, ...]]()
    yield PluginUse(name)
    with _naming_plugin(name, path):
        items: object = read()
        if not isinstance(items, Iterable):
            raise StapesError(f"its reader returned {reprlib.repr(items)}. Yield the rows.")
        for item in items:
            _check_types(item, valid_types)
            if isinstance(item, Listing):
                yield Listing(os.path.abspath(item.path))
            elif not item.where or not (isinstance(item, Entry) or item.reason):
                lacking = "reason" if item.where else "where"
                raise StapesError(f"it yielded {item!r:.200}. Fill in its `{lacking}`.")
            elif isinstance(item, Unread):
                yield item
            else:
                yield _as_row(item, files.locator_for(item.where))
    yield from map(Listing, filter(None, files.listings.values()))
    for locator in files.locators.values():
        yield from locator.moves


def _check_types(item: object, valid_types: set[tuple[type, ...]]) -> None:
    """Check an item and its fields. `valid_types` caches the combinations of types that passed."""
    if not (values_of := FIELD_VALUES.get(kind := type(item))):
        raise StapesError(
            f"it yielded {reprlib.repr(item)}. Yield an Entry, a Rejection, a Listing or an "
            "Unread, from stapes.corpus.formats."
        )
    if (types := (kind, *map(type, values_of(item)))) in valid_types:
        return
    for field, allowed in FIELD_TYPES[kind].items():
        if not isinstance(value := getattr(item, field), allowed):
            place = f" for {item.where}" if isinstance(item, Row) else ""
            expected = " or ".join(TYPE_NAMES.get(t, f"a {t.__name__}") for t in allowed)
            raise StapesError(
                f"the {kind.__name__}{place} has {field}={value!r:.200}. Make it {expected}."
            )
    valid_types.add(types)


def _as_row(row: Row, locate: Locator) -> Row:
    """Copy a plugin's row, which later steps will change. A bad value makes it a rejection."""
    if isinstance(row, Rejection):
        return Rejection(row.id, row.reason, row.where, row.split)
    if not (row.id or row.audio or LINE_NUMBER.search(row.where)):
        raise StapesError(
            f"the Entry for {row.where} has no id, audio or line number to name it by. Give it one."
        )
    try:
        return _checked_copy(row, locate)
    except Unusable as fault:
        return Rejection(row.id.encode(errors="replace").decode(), str(fault), row.where, row.split)


def _checked_copy(row: Entry, locate: Locator) -> Entry:
    try:
        "".join(TEXTS_OF(row)).encode()
    except UnicodeEncodeError:
        raise Unusable("it is not UTF-8 text. Save the file as UTF-8.") from None
    entry = Entry(row.id, row.audio, row.text.strip(), row.speaker, row.where, split=row.split)
    entry.start = seconds(float(row.start), "start") or 0.0
    if row.end is None:
        entry.missing_times = "end"
    else:
        entry.end = seconds(float(row.end), "end")
    if row.stated_duration is not None:
        entry.stated_duration = seconds(float(row.stated_duration), "duration")
    if row.channel is not None:
        entry.channel = _whole_number(row.channel, "channel")
    if row.matrix is not None:
        entry.matrix = _whole_number(row.matrix, "matrix")
    if row.member is not None:
        if len(row.member) != 2:
            raise Unusable(f"its member is {row.member!r:.40}. Give an offset and a size.")
        offset, size = (_whole_number(number, "member") for number in row.member)
        entry.member = offset, size
    entry.piped, entry.no_words = row.piped, row.no_words
    entry.labelled_by_model = row.labelled_by_model
    entry.translation, entry.document, entry.accent = row.translation, row.document, row.accent
    entry.language = row.translation and row.language
    if row.audio and not row.piped:
        entry.written_path, entry.audio = row.audio, locate(row.audio)
    return entry


def _whole_number(value: object, field: str) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise Unusable(f"its {field} is {value!r:.40}. Give a whole number, from 0.")
    return int(value)


class _SourceFiles:
    """The files that rows name in their `where`, and a `Locator` for each folder of such files."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.listings: dict[str, str] = {}  # the absolute path of each name; empty if it is no file
        self.locators: dict[str, Locator] = {}  # by folder; the key is empty for the source's own

    def locator_for(self, where: str) -> Locator:
        """Note the row's file as read, and return what finds the audio that this file names."""
        if (name := LINE_NUMBER.sub("", where)) not in self.listings:
            self.listings[name] = os.path.abspath(name) if os.path.isfile(name) else ""
        listing = self.listings[name]
        if (folder := listing.rpartition("/")[0]) not in self.locators:
            self.locators[folder] = Locator(Path(listing) if listing else self.source)
        return self.locators[folder]
