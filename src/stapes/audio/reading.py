"""One way from a file to samples, for preparation, training and inference alike."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from stapes.audio.channels import WINDOW, average, may_cancel, mixed
from stapes.audio.containers import looks_like_audio
from stapes.audio.recording import Recording, truncation
from stapes.audio.samples import Samples as Samples
from stapes.errors import StapesError

# These tell which files of a folder are audio. How a file is read goes by its content alone.
SUFFIXES = {
    *(".wav", ".w64", ".flac", ".aiff", ".aif", ".aifc", ".au", ".caf", ".sph", ".wv", ".ape"),
    *(".ogg", ".oga", ".opus", ".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma"),
    *(".mka", ".weba", ".webm", ".mkv", ".mp4", ".m4v", ".mov", ".3gp", ".avi", ".wmv", ".flv"),
    *(".ogv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
}
ALSO_SOURCE_CODE = (".ts", ".mts")


@dataclass(frozen=True, slots=True)
class Clip:
    """Some of a recording. Times are in seconds."""

    path: str | Path
    start: float = 0
    duration: float | None = None  # None: to the end
    channel: int | None = None  # from 0; None: all, mixed as `audio.channels` says
    member: tuple[int, int] | None = None  # offset and size in bytes, inside a tar file


def read_audio(path: Path, start: float = 0, duration: float | None = None) -> tuple[Samples, int]:
    return read_clip(Clip(path, start, duration))


def read_clip(clip: Clip, longest: float | None = None) -> tuple[Samples, int]:
    """One channel, whose full scale is 1, and the file's sample rate.

    With `longest`, in seconds, it also refuses a longer clip and a file that is cut short.
    """
    channels, rate = _read_channels(clip, longest)
    if not clip.start and clip.duration is None:
        return mixed(channels), rate
    first, plain = round(clip.start * rate), average(channels)
    if not may_cancel(channels, plain, first):
        return plain, rate
    # The mix is judged in windows that count from the file's start, so those are read whole.
    before = min(first, first % WINDOW + WINDOW)
    length = before + len(channels) + 2 * WINDOW
    wider = Clip(clip.path, (first - before) / rate, length / rate, None, clip.member)
    return mixed(_read_channels(wider, None)[0])[before:][: len(channels)], rate


def _read_channels(clip: Clip, longest: float | None) -> tuple[Samples, int]:
    """(samples, channels) and the rate."""
    recording, blocks = Recording(clip.path, clip.start, clip.duration, clip.member), []
    for block in recording.blocks(clip.channel):
        if longest and recording.truncated:
            raise truncation(clip.path)
        if longest and recording.length > longest * recording.rate:
            raise StapesError(
                f"{clip.path}: is over {longest:g} s long. Give segments of it, or raise "
                "prepare.max_seconds."
            )
        if len(block):
            blocks.append(block)
    return blocks[0] if len(blocks) == 1 else np.concatenate([block[:0], *blocks]), recording.rate


def resample(samples: Samples, rate: int, new_rate: int, speed: float = 1) -> Samples:
    """Change the rate, and play `speed` times as fast, which moves the pitch too."""
    if rate * speed == new_rate:
        return samples
    return soxr.resample(samples, rate * speed, new_rate)


def fitted(samples: Samples, length: int) -> Samples:
    """Cut, or padded with zeros."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def audio_files(folder: Path, by_content: bool = False) -> list[Path]:
    """At any depth and through links, apart from hidden ones.

    `by_content` also looks into the files whose names do not end as audio's do.
    """
    found, entered, roots = [], set[str](), [folder]
    for root in roots:  # linked folders come last, so that a file keeps the name of its real place
        for parent, folders, names in os.walk(root):
            if (real := os.path.realpath(parent)) in entered:
                folders.clear()
                continue
            entered.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            inner = (Path(parent, name) for name in folders)
            roots += [path for path in inner if path.is_symlink() and not _holds(path, folder)]
            files = (Path(parent, name) for name in names if not name.startswith("."))
            found += [file for file in files if _is_audio(file, by_content)]
    return sorted(found)


def _holds(outer: Path, inner: Path) -> bool:
    return inner.resolve().is_relative_to(outer.resolve())


def _is_audio(file: Path, by_content: bool) -> bool:
    suffix = file.suffix.lower()
    if suffix in SUFFIXES and suffix not in ALSO_SOURCE_CODE:
        return True
    return (by_content or suffix in SUFFIXES) and file.is_file() and looks_like_audio(file)
