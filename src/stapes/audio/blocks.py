"""Audio of any length, a block at a time."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from stapes.audio import media
from stapes.audio.reading import (
    Clip,
    Samples,
    checked_rate,
    finite,
    is_cut_short,
    is_for_ffmpeg,
    opening,
)
from stapes.errors import StapesError
from stapes.files import replacing

log = logging.getLogger(__name__)

BLOCK = 1 << 16  # samples of each channel
WRITTEN = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}


def read_blocks(path: Path, rate: int) -> Iterator[Samples]:
    """The mean of its channels, at that rate."""
    resampler = None
    for channels, own_rate in _decoded(path):
        samples = finite(channels.mean(1), path)
        if checked_rate(own_rate, path) != rate:
            resampler = resampler or soxr.ResampleStream(own_rate, rate, 1)
            samples = resampler.resample_chunk(samples)
        yield samples
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _decoded(path: Path) -> Iterator[tuple[Samples, int]]:
    with opening(path):
        try:
            sound = soundfile.SoundFile(os.fsencode(path))
        except soundfile.LibsndfileError:
            if not is_for_ffmpeg(path):
                raise
            yield from media.frames(os.fsencode(path), str(path))
            return
        with sound:
            if is_cut_short(sound, Clip(path)):
                log.warning("%s: ends before its header says. What it has is used.", path)
            while len(channels := sound.read(BLOCK, "float32", always_2d=True)):
                yield channels, sound.samplerate


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in WRITTEN:
        raise StapesError(f"{path}: cannot be written. End its name with {', '.join(WRITTEN)}.")


def write_blocks(path: Path, blocks: Iterable[Samples], rate: int) -> float:
    """In the format that its name says, clipped to [-1, 1]. Returns the seconds."""
    check_writable(path)
    container, coding = WRITTEN[path.suffix.lower()]
    with replacing(path) as scratch:
        try:
            with soundfile.SoundFile(
                os.fsencode(scratch), "w", rate, 1, coding, format=container
            ) as sound:
                for block in blocks:
                    if not np.isfinite(block).all():
                        raise StapesError(
                            f"{path}: the model made NaN. Check that its training converged."
                        )
                    for start in range(0, len(block), BLOCK):  # Vorbis fails on much at once
                        sound.write(block[start : start + BLOCK].clip(-1, 1))
                if not sound.frames:
                    raise StapesError(f"{path}: would be empty. Check that its source has audio.")
                return float(sound.frames / rate)
        except soundfile.LibsndfileError as error:
            raise StapesError(
                f"{path}: cannot be written ({error.error_string.rstrip('.')}). Check the folder's "
                f"permissions and free space, and that the format can hold {rate} Hz."
            ) from None
