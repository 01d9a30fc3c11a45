"""Kaldi data folders: text, wav.scp or feats.scp, and perhaps utt2spk, segments, translation."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Row, Sets, Unusable
from stapes.corpus.formats.fields import matrix_at, seconds
from stapes.corpus.locate import Locator
from stapes.corpus.manifest import Rejection
from stapes.text_files import numbered_lines

LAYOUT = "Kaldi: a folder with text, and wav.scp or feats.scp"
LISTINGS = ("wav.scp", "feats.scp")


def sets(path: Path, settings: PrepareSettings) -> Sets:
    folder = path.parent if path.name in LISTINGS else path
    present = [name for name in LISTINGS if (folder / name).is_file()]
    if not present and not ((folder / "text").is_file() and (folder / "utt2spk").is_file()):
        return {}
    features = settings.kaldi_features or path.name == "feats.scp" or present == ["feats.scp"]
    return {folder.name: partial(_Folder, folder, features)}


class _Table:
    """`key value` lines, each value with its place."""

    def __init__(self, path: Path, needed: bool = True) -> None:
        self.name, self.exists = path.name, needed or path.exists()
        self.lines: dict[str, tuple[str, str]] = {}
        self.repeats: list[tuple[str, str, str]] = []
        for place, line in numbered_lines(path) if self.exists else ():
            key, *rest = line.split(maxsplit=1)
            if self.lines.setdefault(key, found := ("".join(rest), place)) is not found:
                self.repeats.append((key, *found))
        self.ambiguous = {key: at for key, value, at in self.repeats if value != self.lines[key][0]}

    def find(self, key: str) -> tuple[str, str]:
        if key not in self.lines:
            raise Unusable(f"{self.name} has no line for '{key}'. Add one.")
        if key in self.ambiguous:
            places = f"{self.lines[key][1]} and {self.ambiguous[key]}"
            raise Unusable(f"'{key}' is at both {places}. Keep one line.")
        return self.lines[key]


class _Folder:
    def __init__(self, folder: Path, features: bool) -> None:
        self.features, self.locate = features, Locator(folder / "text")
        self.texts = _Table(folder / "text")
        self.sources = _Table(folder / ("feats.scp" if features else "wav.scp"))
        self.segments, self.speakers, self.durations = (
            _Table(folder / name, needed=False) for name in ("segments", "utt2spk", "utt2dur")
        )
        self.translations = _Table(folder / "translation", needed=False)
        self.accents = _Table(folder / "utt2accent", needed=False)
        self.cut = self.segments.exists and not features

    def __iter__(self) -> Iterator[Row]:
        lines = ((key, *line) for key, line in self.texts.lines.items())
        for key, text, place in (*lines, *self.texts.repeats):  # the check rejects the repeats
            entry = Entry(key, "", text, "", place)
            try:
                self._complete(entry)
                yield entry
            except Unusable as fault:
                yield Rejection(key, str(fault), entry.where)
        for key, (_, place) in (self.segments if self.cut else self.sources).lines.items():
            if key not in self.texts.lines:
                yield Rejection(key, f"text has no line for '{key}'. Add one.", place)

    def _complete(self, entry: Entry) -> None:
        recording = entry.id
        if entry.id in self.speakers.lines:
            entry.speaker = self.speakers.find(entry.id)[0]
        if entry.id in self.translations.lines:
            entry.translation = self.translations.find(entry.id)[0]
        if entry.id in self.accents.lines:
            entry.accent = self.accents.find(entry.id)[0]
        if entry.id in self.durations.lines and not self.cut:
            entry.stated = seconds(self.durations.find(entry.id)[0], "duration in utt2dur")
        if self.cut:
            segment, entry.where = self.segments.find(entry.id)
            if len(parts := segment.split()) not in (3, 4):
                raise Unusable("write a segment as: id recording start end.")
            recording, entry.start = parts[0], seconds(parts[1], "start") or 0.0
            entry.end = None if parts[2] in ("-1", "-1.0") else seconds(parts[2], "end")
            if len(parts) == 4:
                entry.channel = int(seconds(parts[3], "channel") or 0)
        written, _ = self.sources.find(recording)
        if self.features:
            entry.audio, entry.matrix = matrix_at(written, self.locate)
        elif written.endswith("|"):
            entry.audio, entry.piped = written[:-1].strip(), True
        else:
            entry.audio = self.locate(written)
