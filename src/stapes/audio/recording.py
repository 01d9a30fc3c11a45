"""The one decoder of audio files, on which whole clips, segments and blocks are all built.

libsndfile is faster, and decodes the files that it is known to get right, which covers most
corpora. FFmpeg decodes the rest, and takes over wherever libsndfile stops before the file ends.
"""

import io
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from stapes.audio import media, sndfile
from stapes.audio.containers import Layout, Part, survey
from stapes.audio.samples import Block, Samples
from stapes.audio.spool import SPOOLS
from stapes.errors import StapesError

RATES = range(1000, 768001)
NEAR_SECONDS = 10  # a segment that starts this early is reached by decoding from the start


class Source(NamedTuple):
    """Identifies a file's bytes, as a cache key. It changes when the file does."""

    path: str
    member: tuple[int, int] | None  # offset and size in bytes, inside a tar file
    size: int
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, path: str | Path, member: tuple[int, int] | None) -> "Source":
        if not os.path.isfile(path):
            raise StapesError(f"{path}: no such audio file. Check the path.")
        status = os.stat(path)
        size = max(0, min(member[1], status.st_size - member[0])) if member else status.st_size
        stamp = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        return cls(os.fspath(path), member and (member[0], member[1]), size, stamp)

    def open(self) -> BinaryIO:
        try:
            if not self.member:
                return open(self.path, "rb", buffering=0)
            with open(self.path, "rb") as tar:
                tar.seek(self.member[0])
                return io.BytesIO(tar.read(self.size))
        except OSError as error:
            raise StapesError.of(error) from None


class Recording:
    """An open audio file, or a segment of one, which `blocks` decodes once.

    Args:
        path: The file, or the tar file that holds it.
        start: Where the segment starts, in seconds.
        duration: Its length in seconds, or None for the rest of the file.
        member: The file's offset and size in bytes, if it is inside a tar file.

    Raises:
        StapesError: The file is missing or cannot be decoded.
    """

    def __init__(
        self,
        path: str | Path,
        start: float = 0,
        duration: float | None = None,
        member: tuple[int, int] | None = None,
    ) -> None:
        self.path = path
        self._blocks = _decode(Source.of(path, member), start, duration)
        self._head = next(self._blocks)
        self.rate = checked_rate(self._head.rate, path)
        self.channels: int = self._head.samples.shape[1]
        self.coding = self._head.coding
        self.truncated = False  # whether audio was missing or damaged in the part read so far
        self.length = 0  # in samples, read so far
        self.gaps: list[tuple[float, float]] = []  # spans without audio so far, in seconds
        self._wanted = sys.maxsize if duration is None else round(duration * self.rate)

    def blocks(self, channel: int | None = None) -> Iterator[Samples]:
        """Yield at least one block (samples, channels), or (samples, 1) of `channel`, from 0."""
        if channel is not None and not 0 <= channel < self.channels:
            raise StapesError(
                f"{self.path}: has no channel {channel}, counting from 0. Name another."
            )
        with closing(self._blocks):
            for block in chain([self._head], self._blocks):
                samples = block.samples[: self._wanted - self.length]
                if channel is not None:
                    samples = samples[:, channel : channel + 1]
                if not np.isfinite(samples).all():
                    raise StapesError(
                        f"{self.path}: holds NaN or infinite samples. Export the audio again."
                    )
                self.truncated |= block.after_loss
                if block.is_gap:
                    self._note_gap(len(samples))
                self.length += len(samples)
                yield samples
                if self.length >= self._wanted:
                    return

    def _note_gap(self, count: int) -> None:
        start, end = self.length / self.rate, (self.length + count) / self.rate
        if self.gaps and self.gaps[-1][1] == start:
            start = self.gaps.pop()[0]
        self.gaps.append((start, end))


def checked_rate(rate: int, path: object) -> int:
    """Return the sample rate, or raise a StapesError that names `path` if it is implausible."""
    if rate not in RATES:
        raise StapesError(f"{path}: claims {rate} Hz. Export the audio again.")
    return rate


def truncation(path: object) -> StapesError:
    """The error to raise for a file whose `Recording.truncated` is set."""
    return StapesError(f"{path}: is truncated or damaged: some audio is missing. Copy it again.")


def _decode(source: Source, start: float, duration: float | None) -> Generator[Block, None, None]:
    """Yield at least one block from `start` on. The blocks may go on past `duration`."""
    with source.open() as file:
        layout = _survey(source) if source.size > 1 << 20 else survey(file, source.size)
        frames = layout.frames
        try:
            if frames and frames.is_regular and start > NEAR_SECONDS and duration is not None:
                first = round(start * frames.rate)
                content, offset = frames.excerpt(file, first, first + round(duration * frames.rate))
                excerpt = Part(io.BytesIO(content), 0, len(content))
                yield from _from_sample(media.decode([excerpt]), first - offset)
            elif sound := sndfile.open_sound(file, source.size, bool(source.member), layout):
                with sound:
                    yield from _by_libsndfile(sound, file, source, layout, start, duration)
            elif start > NEAR_SECONDS:
                yield from _spooled(source, start)
            else:
                yield from _from_time(_by_ffmpeg(file, source, layout), start)
        except media.UnreadableError as error:
            if not (sound := sndfile.open_headerless(source.path)):
                reason = f" ({error})" if str(error) else ""
                raise StapesError(
                    f"{source.path}: cannot be read as audio{reason}. Replace it with a whole file "
                    "in a format such as wav, flac, ogg, opus, mp3 or m4a."
                ) from None
            with sound:
                yield from _from_time(sound.read_on(sound.frames), start)


@lru_cache(1 << 16)
def _survey(source: Source) -> Layout:
    """Survey a long file only once, however many segments are read from it."""
    with source.open() as file:
        return survey(file, source.size)


def _spooled(source: Source, start: float) -> Iterator[Block]:
    return SPOOLS.get(source, lambda: _decode(source, 0, None)).read(start)


def _by_ffmpeg(file: BinaryIO, source: Source, layout: Layout) -> Iterator[Block]:
    ends = *layout.starts[1:], source.size
    parts = [Part(file, start, end) for start, end in zip(layout.starts, ends, strict=True)]
    length = 0
    for block in media.decode(parts):
        length += len(block.samples)
        yield block
    if layout.truncated or length < layout.least_seconds * block.rate:
        yield block._replace(samples=block.samples[:0], after_loss=True)


def _by_libsndfile(
    sound: sndfile.Sound,
    file: BinaryIO,
    source: Source,
    layout: Layout,
    start: float,
    duration: float | None,
) -> Iterator[Block]:
    rate = checked_rate(sound.samplerate, source.path)
    first, end = round(start * rate), sound.frames
    if duration is not None:
        end = min(end, first + round(duration * rate))
    empty = Block(np.zeros((0, sound.channels), np.float32), rate, sound.subtype)
    yield empty._replace(after_loss=sndfile.is_cut_short(sound, file))

    try:
        position = sound.seek_towards(first, layout)
    except soundfile.LibsndfileError:  # the file is damaged there
        yield from _spooled(source, start)
        return
    if position is None and start > NEAR_SECONDS:
        yield from _spooled(source, start)
        return
    position = position or 0
    for block in sound.read_on(end - position):
        yield block._replace(samples=block.samples[max(0, first - position) :])
        position += len(block.samples)
    if lost := position < end:
        yield empty._replace(after_loss=True)
    # FLAC decodes to the same samples anywhere, so FFmpeg can take over: after damage, or where
    # more than an ID3v1 tag follows the stated end.
    if sound.format == "FLAC" and (lost or source.size - file.tell() > 128):
        if first > position and start > NEAR_SECONDS:
            yield from _spooled(source, start)
        else:
            yield from _from_sample(_by_ffmpeg(file, source, layout), max(first, position))


def _from_time(blocks: Iterator[Block], start: float) -> Iterator[Block]:
    if (head := next(blocks, None)) is None:
        raise media.UnreadableError
    yield from _from_sample(chain([head], blocks), round(start * head.rate))


def _from_sample(blocks: Iterable[Block], first: int) -> Iterator[Block]:
    """Drop the samples before `first`, and with them any marks of audio that was lost there."""
    for block in blocks:
        if first > 0 and len(block.samples):
            yield Block(block.samples[first:], block.rate, block.coding)
        else:
            yield block
        first -= len(block.samples)
