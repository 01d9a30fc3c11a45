"""Inspecting an audio file's bytes, whatever its name, for its format and for truncation.

Neither decoder reports this. FFmpeg reads a truncated file without complaint. libsndfile trusts the
length in the header, and stops after the first of several concatenated files.
"""

import io
import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from stapes.audio import mp3

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SIGNATURES = re.compile(
    rb"RIFF....(WAVE|AVI )|RF64|FORM....AIF[FC]|fLaC|OggS|ID3[\2-\4]|NIST_1A|caff|\.snd|#!AMR|FLV\1"
    rb"|\xff[\xe2\xe3\xf0-\xf3\xf8-\xfd]|\x1aE\xdf\xa3|0&\xb2u|\0\0\1\xba"
    rb"|....ftyp(M4[ABV] |mp4|iso|qt  |3g|dash)|(....)?G[\0\x40].{186,190}G.{187,191}G",
    re.DOTALL,
)
PLACEHOLDER = 0x7F000000  # a program that writes to a pipe puts at least this as the length
CHUNK = 1 << 20  # bytes
FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
OGG_PAGE = struct.Struct("<5xBqII4xB")  # flags, granule, serial, number, segments
FIRST_PAGE, LAST_PAGE = 2, 4  # flags


@dataclass(frozen=True)
class Layout:
    """What `survey` learns of a file without decoding it."""

    starts: tuple[int, ...] = (0,)  # the byte offset of each file concatenated into this one
    for_ffmpeg: bool = False  # libsndfile would misread it
    truncated: bool = False
    least_seconds: float = 0  # it is also truncated if it decodes to less
    frames: mp3.Frames | None = None
    last_page: int | None = None  # the number of samples in the last page of Ogg Vorbis


class Part(io.RawIOBase):
    """A byte range of a file, as a file object. It has no name from which to guess a format."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self.file, self.start, self.size, self.position = file, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        if (count := min(len(view), self.size - self.position)) <= 0:
            return 0
        content = _read(self.file, self.start + self.position, count)
        view[: len(content)] = content
        self.position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self.position = max(0, (0, self.position, self.size)[whence] + offset)
        return self.position


def looks_like_audio(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts with the signature of a common audio or video format."""
    try:
        with open(path, "rb") as file:
            return bool(SIGNATURES.match(file.read(512)))
    except OSError:
        return False


def survey(file: BinaryIO, size: int) -> Layout:
    """Inspect the headers of an open file of `size` bytes, without decoding any audio."""
    start, head = 0, _read(file, 0, 64)
    while head.startswith(b"ID3") and len(head) >= 10:
        # A tag with a picture would hide the audio from FFmpeg's probe.
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        head = _read(file, start, 64)
    if head.startswith(b"OggS"):
        return _ogg(file, start, size)
    if head.startswith(b"fLaC"):
        return _flac(file, start, size)
    if head.startswith(b"RIFF"):
        return _riff(file, start, size)
    if frames := mp3.find_frames(file, start):
        return _mp3(frames, start, size)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return Layout((start,), True, _mp4_is_truncated(file, start, size))
    if head.startswith(b"\x1aE\xdf\xa3"):
        return Layout((start,), True, _matroska_is_truncated(file, start, size))
    if head.startswith(b"caff"):
        return Layout((start,), False, _caf_is_truncated(file, start, size))
    if head.startswith(b"0&\xb2u"):
        return Layout((start,), True, _asf_is_truncated(file, start, size))
    return Layout((start,), for_ffmpeg=head.startswith(b"\xff"))


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp3(frames: mp3.Frames, start: int, size: int) -> Layout:
    stated_frames, stated_bytes = frames.stated
    # The header's frame count may just be wrong. Trust it only if bytes are missing or damaged too.
    is_trusted = frames.ends_in_junk or size - start < stated_bytes - 2 * len(frames.xing)
    seconds = stated_frames * frames.frame_samples / frames.rate - mp3.LONGEST_PADDING_SECONDS
    least = seconds if is_trusted and frames.count < stated_frames else 0
    return Layout((start,), not frames.is_gapless, least_seconds=least, frames=frames)


def _flac(file: BinaryIO, start: int, size: int) -> Layout:
    starts = [start]
    for position in range(start + 4, size, CHUNK):
        chunk = _read(file, position, CHUNK + 7)
        starts += [position + match.start() for match in FLAC_START.finditer(chunk)]
    return Layout(tuple(starts), for_ffmpeg=len(starts) > 1 or _flac_is_excerpt(file, start))


def _flac_is_excerpt(file: BinaryIO, start: int) -> bool:
    """Whether its frames were cut from a longer file, whose numbering and length they keep."""
    position = start + 4
    while len(head := _read(file, position, 4)) == 4:  # of a block of metadata
        position += 4 + int.from_bytes(head[1:])
        if head[0] & 0x80:  # the last, after which the fifth byte begins the first frame's number
            return _read(file, position + 4, 1) != b"\0"
    return False


def _riff(file: BinaryIO, start: int, size: int) -> Layout:
    starts, end, head = [], start, _read(file, start, 12)
    is_video = head.endswith(b"AVI ")
    while head.startswith(b"RIFF"):
        if not head.endswith(b"AVIX"):  # which continues a long AVI
            starts.append(end)
        stated = int.from_bytes(head[4:8], "little")
        end += 8 + stated + stated % 2
        head = _read(file, end, 12) if end < size else b""
    truncated = size + 64 < end and stated < PLACEHOLDER
    return Layout(tuple(starts), is_video or len(starts) > 1, truncated)


class _Page(NamedTuple):
    start: int  # bytes
    end: int
    flags: int
    granule: int  # the time at which its last packet ends, in samples
    serial: int  # of its stream
    number: int
    packets: int  # how many end in this page


def _ogg_pages(file: BinaryIO, position: int) -> Iterator[_Page]:
    while (head := _read(file, position, 282)).startswith(b"OggS") and len(head) >= OGG_PAGE.size:
        flags, granule, serial, number, segments = OGG_PAGE.unpack_from(head)
        sizes = head[OGG_PAGE.size :][:segments]
        end = position + OGG_PAGE.size + segments + sum(sizes)
        yield _Page(position, end, flags, granule, serial, number, segments - sizes.count(255))
        position = end


def _ogg(file: BinaryIO, start: int, size: int) -> Layout:
    """Leave to libsndfile only a single, closed stream with no missing page and no gap in time."""
    if not (pages := list(_ogg_pages(file, start))):
        return Layout((start,), for_ffmpeg=True)
    joins = [b.start for a, b in pairwise(pages) if b.flags & ~a.flags & FIRST_PAGE]
    # Recorders and splitters often mark no page as the last. A cut falls within a page.
    is_closed = bool(pages[-1].flags & LAST_PAGE)
    truncated = pages[-1].end > size or (pages[-1].end < size and not is_closed)
    if joins or truncated or not is_closed or len({page.serial for page in pages}) > 1:
        return Layout((start, *joins), True, truncated)
    # A recording of a live stream has its headers, and then pages from the middle.
    if any(a.granule > 0 and b.number > a.number + 1 for a, b in pairwise(pages)):
        return Layout((start,), True, truncated=True)
    timed = [page for page in pages if page.granule > 0 and page.packets]
    lengths = [(b.granule - a.granule, b.packets) for a, b in pairwise(timed)]  # samples, packets
    if b"OpusHead" not in _read(file, start, 64):
        return Layout((start,), last_page=max(0, lengths[-1][0]) if lengths else PLACEHOLDER)
    # Opus's packets are as a rule of one length, so a page that lasts 0.1 s longer has a gap.
    packet = min((samples / packets for samples, packets in lengths[:-1]), default=math.inf)
    has_gaps = any(samples > packets * packet + 4800 for samples, packets in lengths)
    return Layout((start,), for_ffmpeg=has_gaps)


def _mp4_is_truncated(file: BinaryIO, position: int, size: int) -> bool:
    while len(head := _read(file, position, 16)) == 16:
        length, name, long_length = struct.unpack(">I4sQ", head)
        length = long_length if length == 1 else length
        if length < 8:  # 0: to the file's end
            return False
        if (position := position + length) > size:
            return name in (b"mdat", b"moof", b"moov")
    return False


def _matroska_is_truncated(file: BinaryIO, position: int, size: int) -> bool:
    for _element in ("header", "segment"):
        # After an id of four bytes, a length whose first set bit says how many bytes it has.
        head = _read(file, position + 4, 8).ljust(8, b"\0")
        width = min(8, 9 - head[0].bit_length())
        unknown = (1 << 7 * width) - 1  # as a live recorder leaves it
        if (length := int.from_bytes(head[:width]) & unknown) == unknown:
            return False
        position += 4 + width + length
    return position > size


def _caf_is_truncated(file: BinaryIO, start: int, size: int) -> bool:
    position = start + 8
    while len(head := _read(file, position, 12)) == 12:
        name, length = struct.unpack(">4sq", head)
        if name == b"data" or not 0 <= length <= size:  # the data's may be -1: to the file's end
            return bool(position + 12 + length > size)
        position += 12 + length
    return False


def _asf_is_truncated(file: BinaryIO, position: int, size: int) -> bool:
    header = int.from_bytes(_read(file, position + 16, 8), "little")
    if position + header > size:
        return True
    data = int.from_bytes(_read(file, position + header + 16, 8), "little")
    return size < position + header + data < 1 << 40
