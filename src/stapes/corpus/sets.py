"""Reading a corpus's sets into one list of rows, and giving each row a split and an id."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import (
    Entry,
    Listing,
    Move,
    PluginUse,
    Reader,
    RejectedFields,
    Rejection,
    Row,
    Sets,
    Unread,
)
from stapes.corpus.folders import follow_hints, refuse_noisy_copies
from stapes.corpus.formats.finding import SetFinder
from stapes.corpus.formats.names import split_named
from stapes.corpus.formats.plugins import FormatError
from stapes.corpus.ids import give_ids, give_speakers
from stapes.corpus.locate import borrowed, files_in_command, wrong_moves
from stapes.corpus.segments import unplaced
from stapes.errors import StapesError, suggest

log = logging.getLogger(__name__)


@dataclass
class Reading:
    """The rows of a source, and the files that they come from."""

    rows: list[Row] = field(default_factory=list)
    listings: list[str] = field(default_factory=list)  # the text files that the rows come from
    # What the rows point to: audio, tar files, Kaldi archives and the files that commands read.
    # A file that a row names is here even if it does not exist.
    media: list[str] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    plugins: set[str] = field(default_factory=set)  # the plugins' formats that read any of it

    @property
    def files(self) -> list[str]:
        """The listings and the media, each once, in the order of the source."""
        return [*self.listings, *self.media]


def read_path(path: Path, settings: PrepareSettings) -> Reading:
    """Detect the format of a file or a folder, and read its sets. No audio is opened."""
    finder = SetFinder(settings)
    if not settings.train:
        return read_sets(finder.find_sets(path), path, settings)
    try:
        readers = finder.find_sets(path)
    except FormatError:
        raise
    except StapesError:  # prepare.train, dev and test may still name paths inside it
        readers = {}
    folder = path if path.is_dir() else path.parent
    for name in (*settings.train, *settings.dev, *settings.test):
        if name not in readers and (inner := folder / os.path.expanduser(name)).exists():
            readers[name] = partial(finder.read_all, inner)
    return read_sets(readers, path, settings)


def read_sets(readers: Sets, place: object, settings: PrepareSettings) -> Reading:
    """Read the sets that the settings choose, and give each entry a split, an id and a speaker.

    An entry whose audio is in doubt becomes a rejection. `place` names the source in messages.
    """
    splits, reading, moves = _assign_splits(readers, place, settings), Reading(), list[Move]()
    sets = {name: _rows_of(readers[name], reading, moves) for name in splits}
    if empty := [name for name, rows in sets.items() if not rows]:
        raise StapesError(
            f"{place}: the set '{empty[0]}' lists no utterances. Add some, or remove it."
        )
    if not settings.train and (len(sets) == 1 or not any(map(split_named, sets))):
        follow_hints([row for rows in sets.values() for row in rows])
    if len(sets) > 1 and tuple(sets) != settings.train:  # that list needs no repeating
        log.info("Sets: %s", ", ".join(f"{name} ({split})" for name, split in splits.items()))
    sets_per_split = Counter(splits.values())
    for name, split in splits.items():
        sets[name] = [
            _with_split(row, split, name if sets_per_split[split] > 1 else "") for row in sets[name]
        ]
        reading.rows += sets[name]
    if len(sets) > 1:
        _keep_ids_apart(sets)
    entries = [row for row in reading.rows if isinstance(row, Entry)]
    if settings.untranscribed and not (settings.train or all(entry.noisy for entry in entries)):
        refuse_noisy_copies(entries, place)
    give_ids(entries)
    give_speakers(entries)
    doubts = [*unplaced(entries), *wrong_moves(entries, moves)]
    if len(sets) > 1:
        doubts += borrowed(entries)
    if doubts:
        reading.rows = _rejecting(reading.rows, doubts)
        entries = [row for row in reading.rows if isinstance(row, Entry)]
    reading.media = _media(entries, settings)
    listings = set(reading.listings).difference(reading.media)  # a tar file is both
    reading.listings = [file for file in dict.fromkeys(reading.listings) if file in listings]
    return reading


def _rows_of(read: Reader, reading: Reading, moves: list[Move]) -> list[Row]:
    """Read one set's rows. Whatever else its reader yields is added to `reading` and `moves`."""
    rows: list[Row] = []
    for item in read():
        if isinstance(item, Row):
            rows.append(item)
        elif isinstance(item, Listing):
            reading.listings.append(item.path)
        elif isinstance(item, Unread):
            reading.unread.append(item)
        elif isinstance(item, PluginUse):
            reading.plugins.add(item.name)
        else:
            moves.append(item)
    return rows


def _with_split(row: Row, split: str, subset: str) -> Row:
    """Put a row in its set's split, unless the row names a split itself."""
    label, row.split = row.split, (row.split and split_named(row.split)) or split
    row.subset = "" if label else subset
    if isinstance(row, RejectedFields):
        return _rejection(row, row.reason)
    if isinstance(row, Entry) and label and not split_named(label):
        return _rejection(row, f"its split is '{label}'. Write train, dev or test.")
    return row


def _rejection(row: Row, reason: str) -> Rejection:
    return Rejection(row.id, reason, row.where, row.split, subset=row.subset)


def _keep_ids_apart(sets: Mapping[str, list[Row]]) -> None:
    """Prefix a set's ids with its name, if an earlier set uses any of them for other audio."""
    audio_of: dict[str, str] = {}  # by id, for the earlier sets
    for name, rows in sets.items():
        named = [row for row in rows if isinstance(row, Entry) and row.id]
        if any(audio_of.get(entry.id, entry.audio) != entry.audio for entry in named):
            log.info(
                "The set %s uses another's ids for other audio, so its own get a prefix.", name
            )
            for entry in named:
                entry.id = f"{name}-{entry.id}"
        audio_of |= {entry.id: entry.audio for entry in named}


def _rejecting(rows: list[Row], doubts: Iterable[tuple[Entry, str]]) -> list[Row]:
    rejections = {id(entry): _rejection(entry, reason) for entry, reason in doubts}
    return [rejections.get(id(row), row) for row in rows]


def _media(entries: list[Entry], settings: PrepareSettings) -> list[str]:
    files = dict.fromkeys(entry.audio for entry in entries if entry.audio and not entry.piped)
    files |= dict.fromkeys(entry.noisy for entry in entries if entry.noisy)
    if settings.allow_pipes:
        for command in dict.fromkeys(entry.audio for entry in entries if entry.piped):
            files |= dict.fromkeys(files_in_command(command))
    return list(files)


def _assign_splits(readers: Sets, place: object, settings: PrepareSettings) -> Mapping[str, str]:
    """The split of each set that is to be read, by the set's name."""
    if settings.train:
        listed = [(name, split) for split in SPLITS for name in getattr(settings, split)]
        for name, split in listed:
            if name not in readers:
                raise StapesError(
                    f"prepare.{split}: {place} has no '{name}'. {suggest(name, readers)}"
                )
        if len(dict(listed)) < len(listed):
            raise StapesError("prepare.train, dev and test name a set twice. List each once.")
        names = {name.lower(): name for name, _ in listed}
        for name in (name for name in names if settings.untranscribed and "clean" in name):
            if noisy := names.get(name.replace("clean", "noisy")):
                raise StapesError(
                    f"{place}: '{noisy}' would be taken for clean speech. Leave it out, or name it "
                    f"and '{names[name]}' as one set of pairs. It has: {', '.join(readers)}."
                )
        return dict(listed)
    splits = {name: split_named(name) for name in readers}
    if len(readers) == 1 or not any(splits.values()):  # even if it is called dev-clean
        return dict.fromkeys(readers, "train")
    if unclear := [name for name, split in splits.items() if split is None]:
        raise StapesError(
            f"{place}: cannot tell which split '{unclear[0]}' is. Put train, dev or test in its "
            "name, or list the sets to use in prepare.train, prepare.dev and prepare.test. It "
            f"has: {', '.join(readers)}."
        )
    return {name: split for name, split in splits.items() if split}
