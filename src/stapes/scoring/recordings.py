"""Lists of audio: a manifest, what `stapes decode` writes, or lines of an id and a path."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stapes.audio.reading import Clip
from stapes.errors import StapesError
from stapes.files import parse_json
from stapes.text_files import numbered_lines

Number = int | float
FIELDS: dict[str, Any] = {
    **dict.fromkeys(("audio", "input", "text", "heard"), str),
    "id": str | int,
    "start": Number,
    "duration": Number,
    "channel": int,
    "member": list,
    "stopped": bool,
}


@dataclass(frozen=True)
class Recording:
    clip: Clip
    text: str | None = None  # what should be said
    heard: str | None = None  # by a recogniser
    stopped: bool | None = None  # whether its decoder ended by itself
    input: Clip | None = None  # what a denoiser was given


def read_recordings(path: Path) -> dict[str, Recording]:
    """A relative path starts from the list's folder, if the file is there."""
    found = {}
    for place, line in numbered_lines(path):
        listed = dict(zip(("id", "audio"), line.split(maxsplit=1), strict=False))
        row: dict[str, Any] = parse_json(line, place) if line.startswith("{") else listed
        row = {name: row[name] for name in FIELDS if row.get(name) is not None}
        if not (row.keys() >= {"id", "audio"} and all(isinstance(row[n], FIELDS[n]) for n in row)):
            raise StapesError(
                f"{place}: write an id and the path of its audio, or a manifest's line."
            )
        numbers = [row.get(name, 0) for name in ("start", "duration", "channel")] + row.get(
            "member", [0, 0]
        )
        if len(numbers) != 5 or not all(
            isinstance(own, Number) and 0 <= own < 1e15 for own in numbers
        ):
            raise StapesError(
                f"{place}: give its start, duration, channel and member as numbers from 0."
            )
        if (key := str(row["id"])) in found:
            raise StapesError(f"{place}: '{key}' appears twice. Keep one line for each id.")
        audio, member = _beside(path, row["audio"]), tuple(row.get("member", ())) or None
        clip = Clip(audio, row.get("start", 0), row.get("duration"), row.get("channel"), member)
        given = Clip(_beside(path, row["input"])) if "input" in row else None
        found[key] = Recording(clip, row.get("text"), row.get("heard"), row.get("stopped"), given)
    return found


def _beside(listing: Path, written: str) -> Path:
    return beside if os.path.exists(beside := listing.parent / written) else Path(written)
