"""Decoding by libsndfile, of the files that it is known to read rightly."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import soundfile

from stapes.audio.containers import PLACEHOLDER, Layout, Part
from stapes.audio.samples import BLOCK, WIDTHS, Block

UNKNOWN_LENGTH = 1 << 62  # it states at least this, where the file does not
SEEKABLE = (*WIDTHS, "IMA_ADPCM", "MS_ADPCM", "VORBIS", "OPUS")
BYTE_ORDERS = dict.fromkeys(("WAV", "WAVEX", "RF64"), "LITTLE")
BYTE_ORDERS |= dict.fromkeys(("AIFF", "AU", "CAF"), "BIG")
HEADERLESS = (".gsm", ".vox", ".au", ".snd")  # which it knows by their names alone
LOGGED_SIZES = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)")
LOGGED_LATE_START = re.compile(r"Granule pos offset +: [1-9]")
LOGGED_EARLY_START = "Granule position is nonsensical"
TAG_OR_CHUNK = re.compile(rb"\0?(TAG|ID3|APETAGEX|[A-Za-z_][\w ]{3}(...\0|\0...))", re.DOTALL)


class Sound(soundfile.SoundFile):  # type: ignore[misc]
    # soundfile searches a table for these at each use, which tells on short files.
    format = cached_property(soundfile.SoundFile.format.fget)
    subtype = cached_property(soundfile.SoundFile.subtype.fget)

    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which takes time and upsets an MP3's decoder."""
        return False

    def read_on(self, count: int) -> Iterator[Block]:
        """The next `count` samples, or as many as it can decode."""
        try:
            while count > 0 and len(samples := self.read(min(BLOCK, count), "float32", True)):
                count -= len(samples)
                yield Block(samples, self.samplerate, self.subtype)
        except soundfile.LibsndfileError:
            return

    def seek_towards(self, sample: int, layout: Layout) -> int | None:
        """Go to that sample, or to a little before it. Returns where; None if it cannot seek."""
        if self.subtype not in SEEKABLE:
            return None
        # In the last page of Vorbis it misses its mark.
        last = self.frames - (1 if layout.last_page is None else layout.last_page + BLOCK // 4)
        position = max(0, min(sample, last))
        # Where Opus's clock starts after zero, only a seek makes it drop the encoder's delay.
        if position or (self.subtype == "OPUS" and LOGGED_LATE_START.search(self.extra_info)):
            self.seek(position)
        return position


def open_sound(file: BinaryIO, size: int, in_memory: bool, layout: Layout) -> Sound | None:
    """None if it is a file for FFmpeg."""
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
    # It drops the end of Vorbis whose clock starts before zero, as that of an excerpt may.
    starts_early = sound.format == "OGG" and LOGGED_EARLY_START in sound.extra_info
    if unchecked_mp3 or unclosed or starts_early or sound.frames >= UNKNOWN_LENGTH:
        sound.close()
        return None
    if sound.format in BYTE_ORDERS and sound.subtype in WIDTHS and _goes_on(sound, file, size):
        with sound:
            order = BYTE_ORDERS[sound.format] if sound.endian == "FILE" else sound.endian
            rest = Part(file, file.tell(), size)
            return Sound(rest, "r", sound.samplerate, sound.channels, sound.subtype, order, "RAW")
    return sound


def open_headerless(path: str) -> Sound | None:
    try:
        return Sound(os.fsencode(path)) if path.lower().endswith(HEADERLESS) else None
    except soundfile.LibsndfileError:
        return None


def is_cut_short(sound: Sound, file: BinaryIO) -> bool:
    """Whether its header states more than there is, which libsndfile only notes in its log."""
    if sound.format == "NIST":
        stated = re.search(rb"sample_count -i (\d{1,18})", _peek(file, 0, 1024))
        return bool(stated and int(stated[1]) > sound.frames * sound.channels)
    sizes = LOGGED_SIZES.search(sound.extra_info)
    return bool(sizes and int(sizes[2]) + 64 < int(sizes[1]) < PLACEHOLDER)


def _goes_on(sound: Sound, file: BinaryIO, size: int) -> bool:
    """Whether samples follow the stated end, as when a recorder stopped before it wrote that."""
    width = sound.channels * WIDTHS[sound.subtype]
    end = file.tell() + sound.frames * width
    # After some samples, less than a second may be any program's leavings.
    if size - end <= (sound.samplerate * width if sound.frames else 0):
        return False
    following = _peek(file, end, 1 << 20)
    is_padding = sound.frames and not following.strip(b"\0")
    return not (is_padding or TAG_OR_CHUNK.match(following))


def _peek(file: BinaryIO, start: int, count: int) -> bytes:
    """libsndfile shares the file's position, so it is put back."""
    position = file.tell()
    file.seek(start)
    content = file.read(count)
    file.seek(position)
    return content
