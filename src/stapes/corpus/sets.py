"""From a corpus's sets to one list of rows, each with its split and an id."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stapes.corpus.commands import files_named
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import (
    Entry,
    Listing,
    Move,
    Reader,
    RejectedFields,
    Rejection,
    Row,
    Sets,
    Unread,
)
from stapes.corpus.folders import follow_hints, refuse_noisy_copies
from stapes.corpus.formats.finding import find_sets, read_all
from stapes.corpus.formats.names import split_named
from stapes.corpus.ids import give_ids, give_speakers
from stapes.corpus.locate import borrowed, wrong_moves
from stapes.corpus.segments import unplaced
from stapes.errors import StapesError, suggest

log = logging.getLogger(__name__)


@dataclass
class Reading:
    """What one reading of a source gave."""

    rows: list[Row] = field(default_factory=list)
    listings: list[str] = field(default_factory=list)  # the text files that the rows come from
    # What the rows point to: audio, tars, Kaldi archives and the files that commands name. One
    # that a row names need not exist.
    media: list[str] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        """The listings and the media, each once, in the order of the source."""
        return [*self.listings, *self.media]


def read_path(path: Path, settings: PrepareSettings) -> Reading:
    if not settings.train:
        return read_sets(find_sets(path, settings), path, settings)
    try:
        found = find_sets(path, settings)
    except StapesError:  # the lists may name paths further down
        found = {}
    folder = path if path.is_dir() else path.parent
    for name in (*settings.train, *settings.dev, *settings.test):
        if name not in found and (inner := folder / os.path.expanduser(name)).exists():
            found[name] = partial(read_all, partial(find_sets, inner, settings))
    return read_sets(found, path, settings)


def read_sets(found: Sets, place: object, settings: PrepareSettings) -> Reading:
    splits, reading, moves = _assign(found, place, settings), Reading(), list[Move]()
    sets = {name: _rows_of(found[name], reading, moves) for name in splits}
    if empty := [name for name, rows in sets.items() if not rows]:
        raise StapesError(
            f"{place}: the set '{empty[0]}' lists no utterances. Add some, or remove it."
        )
    if not settings.train and (len(sets) == 1 or not any(map(split_named, sets))):
        follow_hints([row for rows in sets.values() for row in rows])
    if len(sets) > 1:
        log.info("Sets: %s", ", ".join(f"{name} ({split})" for name, split in splits.items()))
    sizes = Counter(splits.values())
    for name, split in splits.items():
        sets[name] = [_placed(row, split, name if sizes[split] > 1 else "") for row in sets[name]]
        reading.rows += sets[name]
    if len(sets) > 1:
        _keep_ids_apart(sets)
    entries = [row for row in reading.rows if isinstance(row, Entry)]
    if settings.untranscribed and not settings.train:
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
    """A set's rows. What else its reader yields is added to `reading` and `moves`."""
    rows: list[Row] = []
    for item in read():
        if isinstance(item, Row):
            rows.append(item)
        elif isinstance(item, Listing):
            reading.listings.append(item.path)
        elif isinstance(item, Unread):
            reading.unread.append(item)
        else:
            moves.append(item)
    return rows


def _placed(row: Row, split: str, subset: str) -> Row:
    """In its set's split, unless it names its own."""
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
    audio_of: dict[str, str] = {}  # by id, in the sets before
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
    if settings.allow_pipes:
        for command in dict.fromkeys(entry.audio for entry in entries if entry.piped):
            files |= dict.fromkeys(files_named(command))
    return list(files)


def _assign(found: Sets, place: object, settings: PrepareSettings) -> Mapping[str, str]:
    if settings.train:
        listed = [(name, split) for split in SPLITS for name in getattr(settings, split)]
        for name, split in listed:
            if name not in found:
                raise StapesError(
                    f"prepare.{split}: {place} has no '{name}'. {suggest(name, found)}"
                )
        if len(dict(listed)) < len(listed):
            raise StapesError("prepare.train, dev and test name a set twice. List each once.")
        return dict(listed)
    splits = {name: split_named(name) for name in found}
    if len(found) == 1 or not any(splits.values()):  # even if it is called dev-clean
        return dict.fromkeys(found, "train")
    if unclear := [name for name, split in splits.items() if split is None]:
        raise StapesError(
            f"{place}: cannot tell which split '{unclear[0]}' is. Put train, dev or test in its "
            "name, or list the sets to use in prepare.train, prepare.dev and prepare.test. It "
            f"has: {', '.join(found)}."
        )
    return {name: split for name, split in splits.items() if split}
