"""One way from a file to samples, for preparation, training and inference alike."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from stapes.audio import media
from stapes.errors import StapesError

Samples = NDArray[np.float32]

SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", *media.SUFFIXES}
RATES = range(1000, 768001)
PLACEHOLDER = 0x7FFF0000  # a program that cannot seek gives a wav file at least this length


@dataclass(frozen=True, slots=True)
class Clip:
    """Some of a recording. Times are in seconds."""

    path: str | Path
    start: float = 0
    duration: float | None = None  # None: to the end
    channel: int | None = None  # from 0; None: the mean of all
    member: tuple[int, int] | None = None  # offset and size in bytes, inside a tar file


def read_audio(path: Path, start: float = 0, duration: float | None = None) -> tuple[Samples, int]:
    return read_clip(Clip(path, start, duration))


def read_clip(clip: Clip, longest: float | None = None) -> tuple[Samples, int]:
    """One channel in [-1, 1], and the file's sample rate.

    With `longest`, in seconds, it also refuses a longer clip and a file that is cut short.
    """
    path = clip.path
    with opening(path):
        try:
            channels, rate = _decode(clip, longest)
        except soundfile.LibsndfileError:
            if not (clip.member or is_for_ffmpeg(path)):
                raise
            channels, rate = media.decode(
                _source(clip), str(path), clip.start, clip.duration, longest
            )
    if longest and len(channels) > longest * rate:
        raise _too_long(path, longest)
    if clip.channel is not None and clip.channel >= channels.shape[1]:
        raise StapesError(f"{path}: has no channel {clip.channel}, counting from 0. Name another.")
    if clip.channel is None and channels.shape[1] > 1:
        samples = channels.mean(1)
    else:
        samples = np.ascontiguousarray(channels[:, clip.channel or 0])
    return finite(samples, path), rate


@contextmanager
def opening(path: str | Path) -> Iterator[None]:
    """Says why a file cannot be read."""
    if not os.path.isfile(path):
        raise StapesError(f"{path}: no such audio file. Check the path.")
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise StapesError(
            f"{path}: cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Replace it with a whole wav, flac, ogg, opus, mp3, m4a or SPHERE file."
        ) from None
    except TypeError:  # soundfile wants to be told a .raw file's rate
        raise StapesError(f"{path}: has no header. Convert it to wav or flac.") from None


def is_for_ffmpeg(path: str | Path) -> bool:
    return Path(path).suffix.lower() in media.SUFFIXES


def finite(samples: Samples, path: object) -> Samples:
    if not np.isfinite(samples).all():
        raise StapesError(f"{path}: holds NaN or infinite samples. Export the audio again.")
    return samples


def checked_rate(rate: int, path: object) -> int:
    if rate not in RATES:
        raise StapesError(f"{path}: claims {rate} Hz. Export the audio again.")
    return rate


def _source(clip: Clip) -> io.BytesIO | bytes:
    if not clip.member:
        return os.fsencode(clip.path)
    with open(clip.path, "rb") as tar:
        tar.seek(clip.member[0])
        return io.BytesIO(tar.read(min(clip.member[1], os.path.getsize(clip.path))))


def _decode(clip: Clip, longest: float | None) -> tuple[Samples, int]:
    with soundfile.SoundFile(_source(clip)) as sound:
        rate = checked_rate(sound.samplerate, clip.path)
        if longest and is_cut_short(sound, clip):
            raise _truncated(clip.path)
        first = min(round(clip.start * rate), sound.frames)
        count = sound.frames - first
        if clip.duration is not None:
            count = min(count, round(clip.duration * rate))
        if longest and count > longest * rate:
            raise _too_long(clip.path, longest)
        if first:
            sound.seek(first)
        channels = sound.read(count, dtype="float32", always_2d=True)
        if longest and len(channels) < count - rate // 10:  # an mp3's length is an estimate
            raise _truncated(clip.path)
    return channels, rate


def is_cut_short(sound: soundfile.SoundFile, clip: Clip) -> bool:
    """libsndfile reads what there is, and only notes the rest."""
    if sound.format == "NIST" and not clip.member:
        with open(clip.path, "rb") as file:
            stated = re.search(rb"sample_count -i (\d{1,18})", file.read(1024))
        return bool(stated and int(stated[1]) > sound.frames * sound.channels)
    if sizes := re.search(r"data : (\d+) \(should be (\d+)\)", sound.extra_info):
        return int(sizes[2]) + 64 < int(sizes[1]) < PLACEHOLDER
    return sound.frames >= 1 << 62 or "lacks an end-of-stream" in sound.extra_info


def _truncated(path: object) -> StapesError:
    return StapesError(f"{path}: is truncated: it ends before its header says. Copy it again.")


def _too_long(path: object, longest: float) -> StapesError:
    return StapesError(
        f"{path}: is over {longest:g} s long. Give segments of it, or raise prepare.max_seconds."
    )


def resample(samples: Samples, rate: int, new_rate: int, speed: float = 1) -> Samples:
    """Change the rate, and play `speed` times as fast, which moves the pitch too."""
    if rate * speed == new_rate:
        return samples
    return soxr.resample(samples, rate * speed, new_rate)


def fitted(samples: Samples, length: int) -> Samples:
    """Cut, or padded with zeros."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def audio_files(folder: Path) -> list[Path]:
    """At any depth, apart from hidden ones."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        found += [file for file in files if file.suffix.lower() in SUFFIXES]
    return sorted(found)
