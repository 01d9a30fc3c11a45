"""Reading lists of audio: a manifest, what `stapes decode` writes, `id path` lines or a folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import NotRequired, TypedDict, TypeGuard

from stapes.audio.reading import Clip, audio_files
from stapes.corpus.relative_audio import RelativeAudio
from stapes.errors import StapesError
from stapes.io.files import parse_json
from stapes.io.text_files import numbered_lines

Number = int | float
FIELDS: dict[str, type | UnionType] = {
    **dict.fromkeys(("audio", "input", "text", "heard"), str),
    "id": str | int,
    "start": Number,
    "duration": Number,
    "channel": int,
    "member": list,
    "stopped": bool,
}


class _Line(TypedDict):
    """A line whose values have the types in `FIELDS`."""

    id: str | int
    audio: str
    input: NotRequired[str]
    text: NotRequired[str]
    heard: NotRequired[str]
    start: NotRequired[float]
    duration: NotRequired[float]
    channel: NotRequired[int]
    member: NotRequired[list[int]]
    stopped: NotRequired[bool]


@dataclass(frozen=True)
class Recording:
    """A reference recording, or the audio that a model generated for one."""

    clip: Clip
    text: str | None = None  # what should be said
    heard: str | None = None  # an ASR model's transcript of it
    stopped: bool | None = None  # whether the TTS decoder stopped before its length limit
    input: Clip | None = None  # the noisy audio that a denoiser was given


def read_recordings(path: Path) -> dict[str, Recording]:
    """Read a list of audio, keyed by id.

    A relative path starts from the list's folder if the file is there, and otherwise from the
    working directory. In a folder, a file's id is its path there, without the suffix.
    """
    if path.is_dir():
        return _recordings_in(path)
    recordings, absolute = {}, RelativeAudio(path)
    for place, line in numbered_lines(path):
        listed = dict(zip(("id", "audio"), line.split(maxsplit=1), strict=False))
        fields: Mapping[str, object] = parse_json(line, place) if line.startswith("{") else listed
        row = {name: fields[name] for name in FIELDS if fields.get(name) is not None}
        if not _is_line(row):
            raise StapesError(
                f"{place}: write an id and the path of its audio, or a manifest's line."
            )
        start, member = row.get("start", 0), row.get("member", [0, 0])
        numbers = [start, row.get("duration", 0), row.get("channel", 0), *member]
        if len(numbers) != 5 or not all(
            isinstance(number, Number) and 0 <= number < 1e15 for number in numbers
        ):
            raise StapesError(
                f"{place}: give its start, duration, channel and member as numbers from 0."
            )
        if (key := str(row["id"])) in recordings:
            raise StapesError(f"{place}: '{key}' appears twice. Keep one line for each id.")
        is_prepared = "checksum" in fields
        audio = Path(absolute(row["audio"])) if is_prepared else _beside(path, row["audio"])
        in_tar = (member[0], member[1]) if "member" in row else None
        clip = Clip(audio, start, row.get("duration"), row.get("channel"), in_tar)
        noisy = Clip(_beside(path, row["input"])) if "input" in row else None
        recordings[key] = Recording(
            clip, row.get("text"), row.get("heard"), row.get("stopped"), noisy
        )
    return recordings


def _recordings_in(folder: Path) -> dict[str, Recording]:
    recordings: dict[str, Recording] = {}
    for file in audio_files(folder):
        key = file.relative_to(folder).with_suffix("").as_posix()
        if (first := recordings.setdefault(key, Recording(Clip(file))).clip.path) != file:
            raise StapesError(f"{file}: has the name of {first}. Keep one of them.")
    if not recordings:
        raise StapesError(f"{folder}: holds no audio files. Check the path.")
    return recordings


def _is_line(row: Mapping[str, object]) -> TypeGuard[_Line]:
    has_right_types = all(isinstance(value, FIELDS[name]) for name, value in row.items())
    return has_right_types and row.keys() >= {"id", "audio"}


def _beside(listing: Path, written: str) -> Path:
    return beside if os.path.exists(beside := listing.parent / written) else Path(written)
