"""Reading and resampling audio, in the same way for preparation, training and inference."""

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
    """A recording, or a segment of one. Times are in seconds."""

    path: str | Path
    start: float = 0
    duration: float | None = None  # None: to the end
    channel: int | None = None  # from 0; None: all, mixed as `audio.channels` says
    member: tuple[int, int] | None = None  # offset and size in bytes, inside a tar file


def read_audio(path: Path, start: float = 0, duration: float | None = None) -> tuple[Samples, int]:
    """Read a file, or `duration` seconds of it from `start`, as `read_clip` does."""
    return read_clip(Clip(path, start, duration))


def read_clip(clip: Clip, longest: float | None = None) -> tuple[Samples, int]:
    """Decode a clip to mono.

    Args:
        clip: What to read.
        longest: If given, a clip of more seconds than this is refused, and so is a truncated file.

    Returns:
        The waveform (samples,), in float32 with a full scale of 1, and the file's sample rate.

    Raises:
        StapesError: The file is missing, cannot be decoded, or is refused.
    """
    channels, rate = _read_channels(clip, longest)
    if not clip.start and clip.duration is None:
        return mixed(channels), rate
    first, mean = round(clip.start * rate), average(channels)
    if not may_cancel(channels, mean, first):
        return mean, rate
    # Polarity is decided in windows that count from the file's start, so read those whole.
    before = min(first, first % WINDOW + WINDOW)
    length = before + len(channels) + 2 * WINDOW
    wider = Clip(clip.path, (first - before) / rate, length / rate, None, clip.member)
    return mixed(_read_channels(wider, None)[0])[before:][: len(channels)], rate


def _read_channels(clip: Clip, longest: float | None) -> tuple[Samples, int]:
    """Decode a clip to (samples, channels), and return that with the sample rate."""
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
    """Resample from `rate` to `new_rate`, in Hz, with speed perturbation by the factor `speed`.

    A change of speed changes the pitch too. This is soxr and not torchaudio, whose resampler
    aliases more, and is far slower at ratios that are not simple (`python -m benchmarks audio`).
    """
    if rate * speed == new_rate:
        return samples
    return soxr.resample(samples, rate * speed, new_rate)


def fitted(samples: Samples, length: int) -> Samples:
    """Truncate a waveform, or pad its end with zeros, to `length` samples."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def audio_files(folder: Path, by_content: bool = False) -> list[Path]:
    """List the audio files under a folder, sorted. It follows links, and skips hidden names.

    With `by_content`, files without an audio suffix are included if their first bytes look like
    audio.
    """
    audio, visited, roots = [], set[str](), [folder]
    for root in roots:  # linked folders come last, so that a file keeps the name of its real place
        for parent, folders, names in os.walk(root):
            if (real := os.path.realpath(parent)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            inner = (Path(parent, name) for name in folders)
            roots += [path for path in inner if path.is_symlink() and not _contains(path, folder)]
            files = (Path(parent, name) for name in names if not name.startswith("."))
            audio += [file for file in files if _is_audio(file, by_content)]
    return sorted(audio)


def _contains(outer: Path, inner: Path) -> bool:
    return inner.resolve().is_relative_to(outer.resolve())


def _is_audio(file: Path, by_content: bool) -> bool:
    suffix = file.suffix.lower()
    if suffix in SUFFIXES and suffix not in ALSO_SOURCE_CODE:
        return True
    return (by_content or suffix in SUFFIXES) and file.is_file() and looks_like_audio(file)
