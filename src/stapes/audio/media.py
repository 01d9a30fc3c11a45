"""Decoding with FFmpeg, through PyAV.

A file is decoded from its start, to one sample rate and channel count. Gaps in the container's
timestamps are filled with silence.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stapes.audio.channels import mixed_blocks
from stapes.audio.containers import Part
from stapes.audio.samples import BLOCK, Block, Samples, resampled

if TYPE_CHECKING:
    import av

# The FFmpeg demuxers that are allowed, with and without timestamps. None of them reads a playlist,
# which could open other files or URLs.
TIMESTAMPED = ("mov", "matroska", "asf", "avi", "flv", "ogg", "mpegts", "mpeg", "amr")
BARE = "mp3 aac loas ac3 eac3 flac wv ape tta wav w64 aiff au caf nistsphere"
OPTIONS = {
    "format_whitelist": ",".join([*TIMESTAMPED, *BARE.split()]),
    "protocol_whitelist": "none",
}
JITTER_SECONDS = 0.1  # a timestamp that is less late is not a gap, as in FFmpeg's aresample
# A timestamp that jumps further back or ahead than these is taken as a reset of the clock.
RESTART_SECONDS = 1
LONGEST_GAP_SECONDS = 3600
LONGEST_BROADCAST_GAP_SECONDS = 10  # in an MPEG stream, beyond what its video covers


class Format(NamedTuple):
    rate: int
    channels: int


class UnreadableError(Exception):
    """FFmpeg found no audio that it can decode. The message, if there is one, says why."""


def decode(parts: Iterable[Part]) -> Iterator[Block]:
    """Decode the parts one after another, at the sample rate and channel count of the first."""
    blocks = (block for part in parts for block in _gathered(_frames(part)))
    first_format = None
    for run_format, run in groupby(blocks, _format):
        first_format = first_format or run_format
        yield from _converted(run, run_format, first_format)
    if first_format is None:
        raise UnreadableError


def _frames(part: Part) -> Iterator[Block]:
    import av

    try:
        with av.open(part, "r", container_options=OPTIONS, metadata_errors="ignore") as container:
            yield from _Track(container).frames()
    except (av.FFmpegError, ValueError):
        raise UnreadableError from None


class _Track:
    """A container's main audio stream. Its clock starts with the video, if that comes first."""

    def __init__(self, container: "av.container.InputContainer") -> None:
        from av.stream import Disposition

        if not (tracks := container.streams.audio):
            raise UnreadableError("it has no audio track")
        self.container, self.format = container, container.format.name.split(",")[0]
        self.audio = next((s for s in tracks if s.disposition & Disposition.default), tracks[0])
        self.videos = [
            s for s in container.streams.video if not s.disposition & Disposition.attached_pic
        ]
        starts = (s.start_time * s.time_base for s in self.videos if s.start_time is not None)
        self.origin = min(map(float, starts), default=None)  # the timestamp of our first sample
        self.tick = float(self.audio.time_base)  # seconds
        self.previous: float | None = None  # the last frame's timestamp
        self.seconds = 0.0  # of audio yielded so far
        self.video_seconds = 0.0  # of video packets seen so far

    def frames(self) -> Iterator[Block]:
        import av

        coding, last, lost = "", None, False
        converters: dict[tuple[str, str, int], av.AudioResampler] = {}
        for frame in self._decoded():
            if frame is None:
                # Streams are often cut in mid-frame before they start, and MP3s have tags between.
                # FFmpeg cannot decode AMR's frames of silence, which thus become gaps.
                lost = last is not None and self.format not in ("mp3", "amr")
                continue
            rate, coding = frame.sample_rate, coding or self._coding(frame)
            gap = self._gap_before(frame, lost) if self.format in TIMESTAMPED else 0
            if (sample_format := frame.format.name) == "fltp":
                planes = [np.frombuffer(plane, np.float32, frame.samples) for plane in frame.planes]
                samples = np.array(planes).T
            else:
                if (key := (sample_format, frame.layout.name, rate)) not in converters:
                    converters[key] = av.AudioResampler("flt")
                [frame] = converters[key].resample(frame)
                samples = frame.to_ndarray().reshape(frame.samples, -1)
            for done in range(0, gap, BLOCK):
                silence = np.zeros((min(BLOCK, gap - done), samples.shape[1]), np.float32)
                yield Block(silence, rate, coding, lost, is_gap=True)
            yield (last := Block(samples, rate, coding, lost))
            self.seconds, lost = self.seconds + (gap + len(samples)) / rate, False
        if last is not None and lost:
            yield last._replace(samples=last.samples[:0], after_loss=True)

    def _decoded(self) -> Iterator["av.AudioFrame | None"]:
        """Yield the decoded frames, and None for each packet that could not be decoded."""
        import av

        watched = self.videos[:1] if self.format.startswith("mpeg") else []
        packets = self.container.demux(self.audio, *watched)
        try:
            for packet in packets:
                if packet.stream is not self.audio:
                    self.video_seconds += float((packet.duration or 0) * packet.time_base)
                    continue
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    yield None
        except av.FFmpegError:  # the container itself is damaged from here on
            yield None
        except IndexError:  # PyAV raises it on flushing a stream that appeared in mid-file
            return

    def _gap_before(self, frame: "av.AudioFrame", lost: bool) -> int:
        """How many samples of silence put a frame at its timestamp. No audio is ever dropped."""
        if frame.pts is None:
            return 0
        stamp = frame.pts * self.tick
        if self.origin is None or (self.previous is None and stamp < self.origin):
            self.origin = stamp
        gap, longest = stamp - self.origin - self.seconds, float(LONGEST_GAP_SECONDS)
        if self.format.startswith("mpeg") and self.previous is not None:
            longest = LONGEST_BROADCAST_GAP_SECONDS + max(0, self.video_seconds - self.seconds)
        if gap > longest or (self.previous is not None and stamp < self.previous - RESTART_SECONDS):
            self.origin, gap = stamp - self.seconds, 0
        self.previous = stamp
        return round(gap * frame.sample_rate) if gap > (0 if lost else JITTER_SECONDS) else 0

    def _coding(self, frame: "av.AudioFrame") -> str:
        codec = self.audio.codec_context.name
        if codec.startswith("pcm_f"):
            return "FLOAT"
        return "PCM_24" if frame.format.name.startswith("s32") else "PCM_16"


def _format(block: Block) -> Format:
    return Format(block.rate, block.samples.shape[1])


def _gathered(frames: Iterable[Block]) -> Iterator[Block]:
    """Join codec frames into larger blocks, since handling them one by one is slow."""
    pending, count = list[Block](), 0
    for frame in frames:
        if pending and (
            count >= BLOCK // 4
            or frame.after_loss
            or frame.is_gap != pending[0].is_gap
            or _format(frame) != _format(pending[0])
        ):
            yield pending[0]._replace(samples=np.concatenate([block.samples for block in pending]))
            pending, count = [], 0
        pending.append(frame)
        count += len(frame.samples)
    if pending:
        yield pending[0]._replace(samples=np.concatenate([block.samples for block in pending]))


def _converted(run: Iterable[Block], source: Format, target: Format) -> Iterator[Block]:
    """Convert blocks to the target format. To change the channel count, downmix and then copy."""
    if source == target:
        yield from run
        return
    lost = False

    def decoded() -> Iterator[Samples]:
        nonlocal lost
        for block in run:
            lost |= block.after_loss
            yield block.samples

    blocks = decoded()
    if source.channels != target.channels:
        blocks = (np.tile(mono[:, None], target.channels) for mono in mixed_blocks(blocks))
    for samples in resampled(blocks, source.rate, target.rate):
        yield Block(samples, target.rate, after_loss=lost)
        lost = False
