"""Formats that only FFmpeg reads, through PyAV: the `media` extra."""

import io
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stapes.errors import StapesError

SUFFIXES = (".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma", ".sph")
# No playlists, which would have FFmpeg open other files or addresses.
CONTAINERS = "mov,mp4,m4a,aac,matroska,webm,asf,nistsphere"


def decode(
    source: io.BytesIO | bytes, name: str, start: float, duration: float | None, most: float | None
) -> tuple[NDArray[np.float32], int]:
    """(samples, channels) and the rate. It stops just past `most` seconds."""
    end = start + min(math.inf if duration is None else duration, most + 1 if most else math.inf)
    pieces, position, rate = [], 0, 0
    for channels, rate in frames(source, name):
        first = max(0, round(start * rate) - position)
        last = len(channels) if end == math.inf else round(end * rate) - position
        if last <= 0:
            break
        pieces.append(channels[first:last].copy())
        position += len(channels)
    try:
        return np.concatenate(pieces), rate
    except ValueError:
        raise _unreadable(name) from None


def frames(source: io.BytesIO | bytes, name: str) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Likewise, a little at a time."""
    try:
        import av
    except ImportError:
        raise StapesError(
            f"{name}: cannot be read as audio without FFmpeg. Run: pip install 'stapes[media]'"
        ) from None
    try:
        with (
            open(source, "rb") if isinstance(source, bytes) else source as stream,
            av.open(stream, "r", options={"format_whitelist": CONTAINERS}) as container,
        ):
            planar = av.AudioResampler("fltp")
            for frame in (f for raw in container.decode(audio=0) for f in planar.resample(raw)):
                yield frame.to_ndarray().T, frame.sample_rate
    except (av.FFmpegError, IndexError, ValueError, OSError):
        raise _unreadable(name) from None


def _unreadable(name: str) -> StapesError:
    return StapesError(f"{name}: cannot be read as audio. Replace it with a whole file.")
