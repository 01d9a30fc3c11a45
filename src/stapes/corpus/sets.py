"""From a corpus's sets to one list of rows, each with its split and an id."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Entry, Row, Sets
from stapes.corpus.formats import find_sets, read_all
from stapes.corpus.formats.names import split_named
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError, suggest

log = logging.getLogger(__name__)

UNFIT_FOR_ID = re.compile(r"[\s\0-\x1f\x7f]+")  # in Kaldi's tables, a space ends it


def read_path(path: Path, settings: PrepareSettings) -> list[Row]:
    if not settings.train:
        return read_sets(find_sets(path, settings), path, settings)
    try:
        found = find_sets(path, settings)
    except StapesError:  # the lists may name paths further down
        found = {}
    folder = path if path.is_dir() else path.parent
    for name in (*settings.train, *settings.dev, *settings.test):
        if name not in found and (own := folder / os.path.expanduser(name)).exists():
            found[name] = partial(read_all, partial(find_sets, own, settings))
    return read_sets(found, path, settings)


def read_sets(found: Sets, place: object, settings: PrepareSettings) -> list[Row]:
    splits, rows = _assign(found, place, settings), list[Row]()
    sizes = Counter(splits.values())
    if len(splits) > 1:
        log.info("Sets: %s", ", ".join(f"{name} ({split})" for name, split in splits.items()))
    audio_of: dict[str, str] = {}  # by id, in the sets before
    for name, split in splits.items():
        own = [_placed(row, split, name if sizes[split] > 1 else "") for row in found[name]()]
        if not own:
            raise StapesError(
                f"{place}: the set '{name}' lists no utterances. Add some, or remove it."
            )
        named = [row for row in own if isinstance(row, Entry) and row.id and len(splits) > 1]
        if any(audio_of.get(entry.id, entry.audio) != entry.audio for entry in named):
            log.info(
                "The set %s uses another's ids for other audio, so its own get a prefix.", name
            )
            for entry in named:
                entry.id = f"{name}-{entry.id}"
        audio_of |= {entry.id: entry.audio for entry in named}
        rows += own
    entries = [row for row in rows if isinstance(row, Entry)]
    _give_ids(entries)
    _give_speakers(entries)
    return rows


def _placed(row: Row, split: str, subset: str) -> Row:
    """In its set's split, unless it names its own."""
    label, row.split = row.split, (row.split and split_named(row.split)) or split
    if isinstance(row, Rejection):
        return row
    if label and not split_named(label):
        reason = f"its split is '{label}'. Write train, dev or test."
        return Rejection(row.id, reason, row.where, split)
    row.subset = "" if label else subset
    return row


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


def _give_ids(entries: list[Entry]) -> None:
    """Where the source has none: the file's name, with as many of its folders as tell it apart."""
    for entry in entries:
        if not (entry.id or entry.audio):
            file, line = re.split(":|, item ", os.path.basename(entry.where))[-2:]
            entry.id = f"{file.partition('.')[0]}-{line:0>7}"
    unnamed = [entry for entry in entries if not entry.id]
    uses = Counter(entry.audio for entry in unnamed)
    names, pending, depth = {}, list(uses), 1
    while pending:
        alike = defaultdict(list)
        for path in pending:
            alike["-".join(os.path.splitext(path)[0].rsplit("/", depth)[-depth:])].append(path)
        pending, depth = [], depth + 1
        for name, paths in alike.items():
            if len(paths) == 1:
                names[paths[0]] = name
            elif len({os.path.dirname(path) for path in paths}) == 1 or depth > 64:
                names |= {path: name + os.path.splitext(path)[1] for path in paths}
            else:
                pending += paths
    for entry in unnamed:
        entry.id = names[entry.audio]
        if entry.matrix is not None:
            entry.id += f"-{entry.matrix}"
        elif uses[entry.audio] > 1 and (entry.start or entry.end):
            entry.id += f"-{round(1000 * entry.start):08}"
    for entry in entries:
        if " " in entry.id or not entry.id.isprintable():
            entry.id = UNFIT_FOR_ID.sub("_", entry.id)


def _give_speakers(entries: list[Entry]) -> None:
    """Held-out sets are chosen by speaker. Written text has its document in that place, and pairs
    with no document have one speaker for all that share a sentence, however indirectly."""
    group: dict[str, str] = {}  # each sentence leads to another of its group, and at last to itself

    def root(sentence: str) -> str:
        while (parent := group.setdefault(sentence, sentence)) != sentence:
            group[sentence] = sentence = group[parent]
        return sentence

    pairs = [e for e in entries if e.translation and not (e.audio or e.speaker or e.document)]
    for entry in pairs:
        group[root(entry.text or entry.translation)] = root(entry.translation)
    first_ids: dict[str, str] = {}
    for entry in pairs:
        entry.speaker = first_ids.setdefault(root(entry.translation), entry.id)
    for entry in entries:
        entry.speaker = entry.speaker or entry.document
        if " " in entry.speaker or not entry.speaker.isprintable():
            entry.speaker = UNFIT_FOR_ID.sub("_", entry.speaker)
        entry.speaker = entry.speaker or entry.id
