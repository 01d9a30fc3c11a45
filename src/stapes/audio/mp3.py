"""Indexing the frames of an MP3 file, which has no index and may state a wrong length."""

import struct
from array import array
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from typing import BinaryIO

STRIDE = 16  # the index holds the offset of one frame in this many
WARM_UP_FRAMES = 3  # decoded before a segment, to fill the decoder's filters
WARM_UP_BYTES = 4096  # decoded before those, to fill its bit reservoir, even at 8 kbit/s
LONGEST_PADDING_SECONDS = 0.3  # that an encoder adds, and a decoder drops
RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # by version
MPEG1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG2_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
TAGS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN")  # what may follow the last frame

Format = tuple[int, bool]  # the sample rate, and whether it is mono


@dataclass(frozen=True)
class Frames:
    """The unbroken run of frames of one format with which a file starts."""

    rate: int
    count: int  # apart from the Xing frame, which holds no audio
    offsets: "array[int]"  # in bytes, of every STRIDE-th frame, and then of the run's end
    is_whole_file: bool
    ends_in_junk: bool  # what follows is neither the file's end nor a frame of another format
    xing: bytes  # the first frame, if it states the number of frames; else empty
    count_offset: int  # the byte offset of that number within the Xing frame

    @property
    def frame_samples(self) -> int:
        return 1152 if self.rate >= 32000 else 576

    @property
    def stated(self) -> tuple[int, int]:
        """The numbers of frames and bytes that the Xing header states; zeros if there is none."""
        return struct.unpack_from(">II", self.xing, self.count_offset) if self.xing else (0, 0)

    @property
    def is_regular(self) -> bool:
        """Whether the run is the whole file and matches its header, so frame numbers give times."""
        return self.is_whole_file and (not self.xing or self.stated[0] == self.count)

    @property
    def is_gapless(self) -> bool:
        """Whether it is regular and states the encoder's delay, so that all decoders agree."""
        encoder = self.xing[self.count_offset + 112 :][:4]
        return self.is_regular and encoder in (b"LAME", b"Lavf", b"Lavc")

    def excerpt(self, file: BinaryIO, first: int, last: int) -> tuple[bytes, int]:
        """A small MP3 that covers samples `first` to `last`, and the sample at which it starts."""
        end = len(self.offsets) - 1
        warm = min(max(0, first // self.frame_samples - WARM_UP_FRAMES) // STRIDE, end)
        low = max(0, bisect_right(self.offsets, self.offsets[warm] - WARM_UP_BYTES) - 1)
        high = min(last // self.frame_samples // STRIDE + 2, end)
        # The Xing frame makes the decoder drop the same delay and padding as from the whole.
        xing = bytearray(self.xing)
        if xing:
            struct.pack_into(">I", xing, self.count_offset, self.count - low * STRIDE)
        file.seek(self.offsets[low])
        content = bytes(xing) + file.read(self.offsets[high] - self.offsets[low])
        return content, low * STRIDE * self.frame_samples


def find_frames(file: BinaryIO, start: int) -> Frames | None:
    """Index the frames from byte `start`. None if no layer III frame is there."""
    file.seek(start)
    size, frame_format = _frame(file.read(4))
    if not size:
        return None
    file.seek(start)
    xing, tag_offset = file.read(size), 4 + _side_information_bytes(frame_format)
    has_both_counts = len(xing) >= tag_offset + 16 and xing[tag_offset + 7] & 3 == 3
    is_regular = True
    if xing[tag_offset : tag_offset + 4] in (b"Xing", b"Info") and has_both_counts:
        start += size
    else:
        # FFmpeg passes over other kinds of first frame too, which would shift an excerpt.
        is_regular = (
            xing[tag_offset : tag_offset + 4] not in (b"Xing", b"Info") and xing[36:40] != b"VBRI"
        )
        xing = b""
    offsets, end, count = _walk(file, start, frame_format)
    file.seek(end)
    rest = file.read(1 << 12)
    only_tags = not rest.strip(b"\0") or rest.startswith(TAGS)
    is_whole_file = is_regular and only_tags and len(rest) < 1 << 12
    ends_in_junk = not (is_whole_file or _frame(rest[:4])[0])
    return Frames(
        frame_format[0], count, offsets, is_whole_file, ends_in_junk, xing, tag_offset + 8
    )


def _walk(file: BinaryIO, position: int, frame_format: Format) -> tuple["array[int]", int, int]:
    """Follow the complete frames of one format. Returns their index, end offset and count."""
    offsets, count, walked = array("q"), 0, -1
    while walked:
        file.seek(position)
        chunk, walked = file.read(1 << 18), 0
        while True:
            size, next_format = _frame(chunk[walked : walked + 4])
            if next_format != frame_format or walked + size > len(chunk):
                break
            if count % STRIDE == 0:
                offsets.append(position + walked)
            walked, count = walked + size, count + 1
        position += walked
    offsets.append(position)
    return offsets, position, count


@lru_cache(4096)
def _frame(header: bytes) -> tuple[int, Format]:
    """A frame's size in bytes, and its format. Zeros if these four bytes start no frame."""
    if len(header) == 4 and header[0] == 0xFF and header[1] & 0xE6 == 0xE2:
        version, rate_index = header[1] >> 3 & 3, header[2] >> 2 & 3
        kbps = (MPEG1_KBPS if version == 3 else MPEG2_KBPS)[header[2] >> 4]
        if kbps and version in RATES and rate_index < 3:
            rate, padding = RATES[version][rate_index], header[2] >> 1 & 1
            size = (144000 if version == 3 else 72000) * kbps // rate + padding
            return size, (rate, header[3] >> 6 == 3)
    return 0, (0, False)


def _side_information_bytes(frame_format: Format) -> int:
    rate, mono = frame_format
    if rate >= 32000:
        return 17 if mono else 32
    return 9 if mono else 17
