"""Reading and writing audio of any length, a block at a time."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from stapes.audio.channels import mixed_blocks
from stapes.audio.recording import Recording
from stapes.audio.samples import BLOCK, WIDTHS, Samples, resampled
from stapes.errors import StapesError
from stapes.io.files import replacing

# For each suffix, libsndfile's container and then its sample formats, the default first.
WRITTEN = {
    ".wav": ("WAV", "PCM_16", "PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"),
    ".flac": ("FLAC", "PCM_16", "PCM_S8", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
FLOATS = ("FLOAT", "DOUBLE")
LARGEST_WAV = 0xFFFF0000  # bytes; a larger one is written as RF64


def read_blocks(recording: Recording, rate: int, channel: int | None = None) -> Iterator[Samples]:
    """Stream a recording as mono blocks (samples,) at `rate`.

    It is the given channel, from 0, or else the mix of all. Joined up, the blocks equal what
    `read_clip` and `resample` give.
    """
    return resampled(mixed_blocks(recording.blocks(channel)), recording.rate, rate)


def check_writable(path: Path) -> None:
    """Raise StapesError unless the path's suffix is that of a format that can be written."""
    if path.suffix.lower() not in WRITTEN:
        raise StapesError(f"{path}: cannot be written. End its name with {', '.join(WRITTEN)}.")


def write_blocks(path: Path, blocks: Iterable[Samples], rate: int) -> float:
    """Write mono blocks, clipped to [-1, 1], in the suffix's format. Returns the seconds."""
    container, coding = _format(path, "PCM_16")
    clipped = (block.clip(-1, 1) for block in _finite_blocks(blocks, path))
    return _write(path, clipped, rate, 1, container, coding)


def write_unclipped(
    path: Path, blocks: Iterable[Samples], rate: int, channels: int = 1, coding: str = "PCM_16"
) -> tuple[float, float]:
    """Write audio, and turn its volume down if it would otherwise clip.

    Args:
        path: Its suffix chooses the container.
        blocks: Each (samples, channels).
        rate: The sample rate, in Hz.
        channels: How many the blocks have.
        coding: libsndfile's name of the sample format, used if the container supports it.

    Returns:
        The seconds written, and the gain, which is under 1 if the peaks were past full scale.
    """
    container, coding = _format(path, coding)
    with _explaining_errors(path, rate, channels):  # fail before the blocks are computed
        soundfile.SoundFile(io.BytesIO(), "w", rate, channels, coding, format=container).close()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path.parent) as buffer:
        peak = 1.0
        for block in _finite_blocks(blocks, path):
            peak = max(peak, float(np.abs(block).max(initial=0)))
            buffer.write(block.astype(np.float32).tobytes())
        if container == "WAV" and buffer.tell() // 4 * WIDTHS[coding] > LARGEST_WAV:
            container = "RF64"
        buffer.seek(0)
        divisor = 1 if coding in FLOATS else peak
        contents = iter(lambda: buffer.read(4 * channels * BLOCK), b"")
        scaled = (np.frombuffer(c, np.float32).reshape(-1, channels) / divisor for c in contents)
        return _write(path, scaled, rate, channels, container, coding), 1 / divisor


def _format(path: Path, coding: str) -> tuple[str, str]:
    check_writable(path)
    container, *codings = WRITTEN[path.suffix.lower()]
    if container == "FLAC" and WIDTHS.get(coding, 1) > 3:
        coding = "PCM_24"  # FLAC's highest bit depth
    return container, coding if coding in codings else codings[0]


def _finite_blocks(blocks: Iterable[Samples], path: Path) -> Iterator[Samples]:
    for block in blocks:
        if not np.isfinite(block).all():
            raise StapesError(f"{path}: the model made NaN. Check that its training converged.")
        yield block


def _write(
    path: Path, blocks: Iterable[Samples], rate: int, channels: int, container: str, coding: str
) -> float:
    with (
        replacing(path) as scratch,
        _explaining_errors(path, rate, channels),
        soundfile.SoundFile(
            os.fsencode(scratch), "w", rate, channels, coding, format=container
        ) as sound,
    ):
        for block in blocks:
            for start in range(0, len(block), BLOCK):  # Vorbis fails on a large write
                sound.write(block[start : start + BLOCK])
        if not sound.frames:
            raise StapesError(f"{path}: would be empty. Check that its source has audio.")
        return float(sound.frames / rate)


@contextmanager
def _explaining_errors(path: Path, rate: int, channels: int) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise StapesError(
            f"{path}: cannot be written ({error.error_string.rstrip('.')}). Check the folder's "
            f"permissions and free space, and that the format can hold {channels} channel(s) at "
            f"{rate} Hz, as wav can."
        ) from None
