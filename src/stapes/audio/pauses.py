"""Finding pauses by energy: to cut a long recording in bounded memory, and to trim a clip."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.audio.reading import Samples

PAUSE_FRAMES = 40  # energy is judged over this many frames, so that a stop consonant is no pause
SHORTEST_GAP_SECONDS = 1  # a shorter gap in a file's audio is kept, as a pause
GAP_MARGIN_FRAMES = 10  # this much of a gap is kept, so that the word before it can end
TRIM_MARGIN_FRAMES = 6  # of the quiet at a clip's ends are kept, for a weak consonant
PIECE_SECONDS = (5, 30)  # the lowest and the highest default for the longest piece
STEADY_DB = 4  # the level of speech varies by more, even at an SNR of 0 dB


class Piece(NamedTuple):
    """A segment of a recording."""

    start: int  # in samples, from the start of the recording
    samples: Samples


def default_max_seconds(longest: float | None) -> float:
    """The longest piece for a model whose longest training utterance had that many seconds."""
    return float(np.clip(longest or np.inf, *PIECE_SECONDS))


def frame_samples(rate: int) -> int:
    """The samples in one of the 10 ms frames that this module measures energy in."""
    return rate // 100


def split_at_pauses(blocks: Iterable[Samples], rate: int, longest: float) -> Iterator[Piece]:
    """Cut a stream of mono blocks at pauses, into adjoining pieces of at most `longest` seconds."""
    max_samples, frame = max(round(longest * rate), rate // 2), frame_samples(rate)
    start, pending = 0, np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > max_samples:
            cut = frame * _quietest(_decibels(pending[:max_samples], frame))
            yield Piece(start, pending[:cut])
            start, pending = start + cut, pending[cut:]
    if len(pending):
        yield Piece(start, pending)


def without_gaps(
    pieces: Iterable[Piece], gaps: Sequence[tuple[float, float]], rate: int
) -> Iterator[Piece]:
    """Cut out of the pieces the spans for which their file has no audio.

    A model that was never trained on digital silence loses the words beside it. `gaps` holds each
    span's start and end in seconds, and may grow while the pieces are read.
    """
    frame = frame_samples(rate)
    margin = GAP_MARGIN_FRAMES * frame
    for start, samples in pieces:
        edges = [0]  # of the parts to keep, within the piece
        for gap_start, gap_end in gaps:
            first, last = (
                int(time * rate) // frame * frame - start for time in (gap_start, gap_end)
            )
            is_pause = gap_start > 0 and gap_end - gap_start < SHORTEST_GAP_SECONDS
            if last > 0 and first < len(samples) and not is_pause:
                edges += [max(0, first + margin) if gap_start > 0 else 0, last]
        edges.append(len(samples))
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            if len(part := samples[first:last]) > margin + frame or len(edges) == 2:
                yield Piece(start + first, part)


def is_steady(samples: Samples, rate: int) -> bool:
    """Whether the level barely varies, as in silence or hum, where ASR models invent words."""
    levels = _decibels(samples, 10 * frame_samples(rate))
    return len(levels) > 2 and bool(np.ptp(levels) < STEADY_DB)


def frame_levels(samples: Samples, rate: int) -> Samples:
    """The level of each 10 ms frame, with a last partial one. Digital silence has -100 dB."""
    frame = frame_samples(rate)
    return _decibels(np.pad(samples, (0, frame - 1), "edge"), frame)


def loud_frames(samples: Samples, rate: int) -> NDArray[np.bool_]:
    """An energy VAD: whether each 10 ms frame is over a quarter of the way from noise to peaks."""
    levels = frame_levels(samples, rate)
    noise, peaks = np.percentile(levels, [5, 98])
    return levels > max(noise + (peaks - noise) / 4, peaks - 45)


def speech_span(samples: Samples, rate: int, depth_db: float) -> slice:
    """A clip without the quiet at its ends: what is `depth_db` or more below its loud frames."""
    frame = frame_samples(rate)
    if not len(levels := _decibels(samples, frame)):
        return slice(0, len(samples))
    loud = np.flatnonzero(levels > np.percentile(levels, 95) - depth_db)
    first, end = int(loud[0]) - TRIM_MARGIN_FRAMES, int(loud[-1]) + 1 + TRIM_MARGIN_FRAMES
    return slice(max(0, first * frame), min(end * frame, len(samples)))


def _decibels(samples: Samples, frame: int) -> Samples:
    frames = samples[: len(samples) // frame * frame].reshape(-1, frame)
    return 10 * np.log10(frames.var(1) + 1e-10)


def _quietest(levels: Samples) -> int:
    """The middle frame of the quietest stretch after the first fifth. A tie goes to the later."""
    width = min(PAUSE_FRAMES, len(levels) // 2)
    # The loudest frame counts for half, so that a word between two silences is not cut.
    windows = np.lib.stride_tricks.sliding_window_view(levels[len(levels) // 5 :], width)
    loudness = (windows.mean(1) + windows.max(1))[::-1]
    return len(levels) - int(loudness.argmin()) - width // 2
