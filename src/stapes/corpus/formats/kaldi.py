"""Kaldi data directories: text, wav.scp or feats.scp, and optionally utt2spk, segments and more."""

from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets, Unread, Unusable
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.fields import matrix_at, seconds
from stapes.corpus.formats.keyed import split_key
from stapes.corpus.locate import Locator
from stapes.io.text_files import numbered_lines

DESCRIPTION = "Kaldi: a folder with text, and wav.scp or feats.scp"
LISTINGS = ("wav.scp", "feats.scp")


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return the one set of a Kaldi data directory, or of its `wav.scp` or `feats.scp`."""
    folder = path.parent if path.name in LISTINGS else path
    present = [name for name in LISTINGS if (folder / name).is_file()]
    if not present and not ((folder / "text").is_file() and (folder / "utt2spk").is_file()):
        return {}
    features = settings.kaldi_features or path.name == "feats.scp" or present == ["feats.scp"]
    return {folder.name: partial(_Folder, folder, features)}


class _Table:
    """A Kaldi table of `key value` lines. Each value is kept with its file and line number.

    Args:
        path: The table's file.
        known: The keys to expect, or None for a table that defines the keys of the others.
        needed: Whether it is an error if the file does not exist.
    """

    def __init__(self, path: Path, known: Container[str] | None, needed: bool = True) -> None:
        self.path, self.name, self.exists = path, path.name, needed or path.exists()
        self.lines: dict[str, tuple[str, str]] = {}
        self.repeats: list[tuple[str, str, str]] = []
        for place, line in numbered_lines(path) if self.exists else ():
            key, value = split_key(line, known)
            if self.lines.setdefault(key, record := (value, place)) is not record:
                self.repeats.append((key, *record))
        self.ambiguous = {
            key: place for key, value, place in self.repeats if value != self.lines[key][0]
        }

    def find(self, key: str) -> tuple[str, str]:
        if key not in self.lines:
            raise Unusable(f"{self.name} has no line for '{key}'. Add one.")
        if key in self.ambiguous:
            places = f"{self.lines[key][1]} and {self.ambiguous[key]}"
            raise Unusable(f"'{key}' is at both {places}. Keep one line.")
        return self.lines[key]


class _Folder:
    """The tables of one data directory. Iterating over it joins them into rows."""

    def __init__(self, folder: Path, features: bool) -> None:
        self.features, self.locate = features, Locator(folder / "text")
        self.sources = _Table(folder / ("feats.scp" if features else "wav.scp"), known=None)
        self.segments = _Table(folder / "segments", known=None, needed=False)
        self.has_segments = self.segments.exists and not features
        self.utterances = (self.segments if self.has_segments else self.sources).lines
        self.texts = _Table(folder / "text", self.utterances)
        self.speakers, self.durations, self.translations, self.accents, self.teachers = (
            _Table(folder / name, self.utterances, needed=False)
            for name in ("utt2spk", "utt2dur", "translation", "utt2accent", "utt2teacher")
        )

    def __iter__(self) -> Iterator[Item]:
        lines = ((key, *line) for key, line in self.texts.lines.items())
        for key, text, place in (*lines, *self.texts.repeats):  # the check rejects the repeats
            entry = Entry(key, "", text, "", place, no_words=not text)
            try:
                self._complete(entry)
                yield entry
            except Unusable as fault:
                yield Rejection(key, str(fault), entry.where)
        for key, (_, place) in self.utterances.items():
            if key not in self.texts.lines:
                yield Rejection(key, f"text has no line for '{key}'. Add one.", place)
        if self.has_segments:
            segmented = {
                split_key(line, self.sources.lines)[0]
                for line, _ in self.utterances.values()
                if line
            }
            for key, (_, place) in self.sources.lines.items():
                if key not in segmented:
                    yield Unread(place, f"segments has no line for '{key}'. Add some.")
        tables = [self.texts, self.sources, self.speakers, self.translations, self.accents]
        tables += self.teachers, self.segments if self.has_segments else self.durations
        yield from (Listing(str(table.path)) for table in tables if table.exists)
        yield from self.locate.moves

    def _complete(self, entry: Entry) -> None:
        recording = entry.id
        if entry.id in self.speakers.lines:
            entry.speaker = self.speakers.find(entry.id)[0]
        if entry.id in self.translations.lines:
            entry.translation = self.translations.find(entry.id)[0]
        if entry.id in self.accents.lines:
            entry.accent = self.accents.find(entry.id)[0]
        if entry.id in self.teachers.lines:
            entry.labelled_by_model = self.teachers.find(entry.id)[0]
        if entry.id in self.durations.lines and not self.has_segments:
            entry.stated_duration = seconds(self.durations.find(entry.id)[0], "duration in utt2dur")
        if self.has_segments:
            segment, entry.where = self.segments.find(entry.id)
            recording, times = split_key(segment, self.sources.lines) if segment else ("", "")
            if len(parts := times.split()) not in (2, 3):
                raise Unusable("write a segment as: id recording start end.")
            entry.start = seconds(parts[0], "start") or 0.0
            entry.end = None if parts[1] in ("-1", "-1.0") else seconds(parts[1], "end")
            if len(parts) == 3:
                entry.channel = int(seconds(parts[2], "channel") or 0)
        written, _ = self.sources.find(recording)
        if self.features:
            entry.written_path = written
            entry.audio, entry.matrix = matrix_at(written, self.locate)
        elif written.endswith("|"):
            entry.audio, entry.piped = written[:-1].strip(), True
        else:
            entry.written_path, entry.audio = written, self.locate(written)


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
