"""Kaldi data folders: wav.scp and text, and perhaps utt2spk and segments."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stapes.corpus.entry import Entry, Row, split_among, split_named
from stapes.corpus.manifest import Rejection
from stapes.files import numbered_lines

LAYOUT = "Kaldi: a folder with wav.scp and text, or with train/, dev/ and test/ folders of them"


def matches(folder: Path) -> bool:
    return bool(_data_folders(folder))


def read(folder: Path) -> Iterator[Row]:
    folders = _data_folders(folder)
    for data in folders:
        yield from _read_folder(data, split_among(data, folders))


def _data_folders(folder: Path) -> list[Path]:
    if (folder / "wav.scp").is_file():
        return [folder]
    for parent in (folder, folder / "data"):
        if found := {path.parent for path in parent.glob("*/wav.scp")}:
            # A split that lacks its wav.scp must be reported, not passed over.
            found |= {
                path.parent for path in parent.glob("*/text") if split_named(path.parent.name)
            }
            return sorted(found)
    return []


@dataclass(frozen=True)
class _Line:
    value: str
    place: str


class _Unusable(Exception):
    def __init__(self, reason: str, place: str) -> None:
        self.reason, self.place = reason, place


class _Table:
    """`key value` lines. A key given twice is ambiguous, so looking it up fails."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.lines: dict[str, list[_Line]] = {}
        for place, line in numbered_lines(path):
            key, *value = line.split(maxsplit=1)
            self.lines.setdefault(key, []).append(_Line("".join(value), place))

    def find(self, key: str, asked_at: str) -> _Line:
        if key not in self.lines:
            raise _Unusable(f"{self.name} has no line for '{key}'. Add one.", asked_at)
        first, *repeats = self.lines[key]
        if other := next((line for line in repeats if line.value != first.value), None):
            raise _Unusable(f"'{key}' is also at {first.place}. Keep one line.", other.place)
        return first


def _read_folder(folder: Path, split: str) -> Iterator[Row]:
    texts, recordings = _Table(folder / "text"), _Table(folder / "wav.scp")
    segments, speakers = (
        _Table(path) if path.exists() else None
        for path in (folder / "segments", folder / "utt2spk")
    )
    for key, lines in texts.lines.items():
        for line in lines:  # a repeated id is for the common check to reject
            try:
                recording, start, end, place = key, 0.0, None, line.place
                if segments:
                    segment = segments.find(key, place)
                    (recording, start, end), place = _parse_segment(segment), segment.place
                audio = _locate(recordings.find(recording, place), folder)
                known = speakers and key in speakers.lines
                speaker = speakers.find(key, place).value if speakers and known else ""
                yield Entry(key, audio, line.value, speaker or key, place, split, start, end)
            except _Unusable as fault:
                yield Rejection(key, fault.reason, fault.place, split)
    for key, lines in (segments or recordings).lines.items():
        if key not in texts.lines:
            yield Rejection(key, f"text has no line for '{key}'. Add one.", lines[0].place, split)


def _parse_segment(line: _Line) -> tuple[str, float, float | None]:
    try:
        recording, start_text, end_text = line.value.split()
        start, end = float(start_text), float(end_text)
    except ValueError:
        raise _Unusable("write a segment as: id recording start end.", line.place) from None
    if not (0 <= start < math.inf and (end == -1 or start < end < math.inf)):
        raise _Unusable(f"it runs from {start:g} to {end:g} s. Correct the times.", line.place)
    return recording, start, None if end == -1 else end


def _locate(line: _Line, folder: Path) -> Path:
    if line.value.endswith("|"):
        raise _Unusable("it is a command, and none is run. Name an audio file instead.", line.place)
    # Kaldi's relative paths start where the recipe ran, usually one or two folders up.
    candidates = [base / line.value for base in (folder, *folder.parents[:3], Path.cwd())]
    return next(filter(os.path.isfile, candidates), candidates[0])
