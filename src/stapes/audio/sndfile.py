"""Decoding with libsndfile, for the files that it is known to get right."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import soundfile

from stapes.audio.containers import PLACEHOLDER, Layout, Part
from stapes.audio.samples import BLOCK, WIDTHS, Block

UNKNOWN_LENGTH = 1 << 62  # libsndfile reports at least this if the file states no length
SEEKABLE = (*WIDTHS, "IMA_ADPCM", "MS_ADPCM", "VORBIS", "OPUS")
BYTE_ORDERS = dict.fromkeys(("WAV", "WAVEX", "RF64"), "LITTLE")
BYTE_ORDERS |= dict.fromkeys(("AIFF", "AU", "CAF"), "BIG")
HEADERLESS = (".gsm", ".vox", ".au", ".snd")  # libsndfile knows these by their suffix alone
LOGGED_SIZES = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)")
LOGGED_LATE_START = re.compile(r"Granule pos offset +: [1-9]")
LOGGED_EARLY_START = "Granule position is nonsensical"
TAG_OR_CHUNK = re.compile(rb"\0?(TAG|ID3|APETAGEX|[A-Za-z_][\w ]{3}(...\0|\0...))", re.DOTALL)


class Sound(soundfile.SoundFile):  # type: ignore[misc]
    """A SoundFile that is read from front to back, after at most one seek."""

    # soundfile searches a table for these at each use, which slows down reading short files.
    format = cached_property(soundfile.SoundFile.format.fget)
    subtype = cached_property(soundfile.SoundFile.subtype.fget)

    def seekable(self) -> bool:
        """Say no, or soundfile seeks after each read, which is slow and upsets the MP3 decoder."""
        return False

    def read_on(self, count: int) -> Iterator[Block]:
        """Yield the next `count` samples in blocks, or as many as can be decoded."""
        try:
            while count > 0 and len(samples := self.read(min(BLOCK, count), "float32", True)):
                count -= len(samples)
                yield Block(samples, self.samplerate, self.subtype)
        except soundfile.LibsndfileError:
            return

    def seek_towards(self, sample: int, layout: Layout) -> int | None:
        """Seek to that sample or a little before it. Returns the position; None if unseekable."""
        if self.subtype not in SEEKABLE:
            return None
        # libsndfile's seeks are inexact within the last page of Vorbis.
        last = self.frames - (1 if layout.last_page is None else layout.last_page + BLOCK // 4)
        position = max(0, min(sample, last))
        # Where Opus's clock starts after zero, only a seek makes it drop the encoder's delay.
        if position or (self.subtype == "OPUS" and LOGGED_LATE_START.search(self.extra_info)):
            self.seek(position)
        return position


def open_sound(file: BinaryIO, size: int, in_memory: bool, layout: Layout) -> Sound | None:
    """Open a file with libsndfile, or return None if FFmpeg should decode it."""
    if layout.for_ffmpeg:
        return None
    file.seek(0)
    try:
        # A descriptor has no name to guess from. libsndfile closes it, even when it fails.
        sound = Sound(file if in_memory else os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None
    unchecked_mp3 = sound.subtype.startswith("MPEG") and not layout.frames
    unclosed = not sound.frames and sound.subtype not in WIDTHS
    # libsndfile drops the end of Vorbis whose clock starts before zero, as that of an excerpt may.
    starts_early = sound.format == "OGG" and LOGGED_EARLY_START in sound.extra_info
    if unchecked_mp3 or unclosed or starts_early or sound.frames >= UNKNOWN_LENGTH:
        sound.close()
        return None
    if (
        sound.format in BYTE_ORDERS
        and sound.subtype in WIDTHS
        and _has_unstated_samples(sound, file, size)
    ):
        with sound:
            order = BYTE_ORDERS[sound.format] if sound.endian == "FILE" else sound.endian
            rest = Part(file, file.tell(), size)
            return Sound(rest, "r", sound.samplerate, sound.channels, sound.subtype, order, "RAW")
    return sound


def open_headerless(path: str) -> Sound | None:
    """Open a file of a format that has no header, such as GSM, by its suffix. Else return None."""
    try:
        return Sound(os.fsencode(path)) if path.lower().endswith(HEADERLESS) else None
    except soundfile.LibsndfileError:
        return None


def is_cut_short(sound: Sound, file: BinaryIO) -> bool:
    """Whether the header states more audio than the file has, which libsndfile only logs."""
    if sound.format == "NIST":
        stated = re.search(rb"sample_count -i (\d{1,18})", _peek(file, 0, 1024))
        return bool(stated and int(stated[1]) > sound.frames * sound.channels)
    sizes = LOGGED_SIZES.search(sound.extra_info)
    return bool(sizes and int(sizes[2]) + 64 < int(sizes[1]) < PLACEHOLDER)


def _has_unstated_samples(sound: Sound, file: BinaryIO, size: int) -> bool:
    """Whether samples follow the stated end, as when a recorder never updated the header."""
    width = sound.channels * WIDTHS[sound.subtype]
    end = file.tell() + sound.frames * width
    # If the header does state some audio, under a second more may be any program's trailing junk.
    if size - end <= (sound.samplerate * width if sound.frames else 0):
        return False
    following = _peek(file, end, 1 << 20)
    is_padding = sound.frames and not following.strip(b"\0")
    return not (is_padding or TAG_OR_CHUNK.match(following))


def _peek(file: BinaryIO, start: int, count: int) -> bytes:
    """Read some bytes and restore the file's position, which libsndfile shares."""
    position = file.tell()
    file.seek(start)
    content = file.read(count)
    file.seek(position)
    return content
