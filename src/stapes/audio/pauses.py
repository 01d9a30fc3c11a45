"""Cutting a long recording where it is quiet, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.audio.reading import Samples

PAUSE_FRAMES = 40  # the loudness is judged over this many, so that a stop consonant is no pause
SHORTEST_GAP_SECONDS = 1  # a shorter gap in a file's audio is heard as a pause
GAP_MARGIN_FRAMES = 10  # of a gap stay with the audio before it, so that its last word can end
STEADY_DB = 4  # speech varies by more, even in noise as loud as itself


class Piece(NamedTuple):
    start: int  # samples
    samples: Samples


def frame_samples(rate: int) -> int:
    return rate // 100


def split_at_pauses(blocks: Iterable[Samples], rate: int, longest: float) -> Iterator[Piece]:
    """Pieces that join up to the whole. None is over `longest` seconds."""
    most, frame = max(round(longest * rate), rate // 2), frame_samples(rate)
    start, held = 0, np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > most:
            cut = frame * _quietest(_decibels(held[:most], frame))
            yield Piece(start, held[:cut])
            start, held = start + cut, held[cut:]
    if len(held):
        yield Piece(start, held)


def without_gaps(
    pieces: Iterable[Piece], gaps: Sequence[tuple[float, float]], rate: int
) -> Iterator[Piece]:
    """The pieces, less the spans in seconds for which their file has no audio.

    A model that has never heard digital silence loses the words beside it. `gaps` may grow as the
    pieces are read.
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
    """As silence, hum and hiss are. A recogniser that has only heard speech finds words in them."""
    levels = _decibels(samples, 10 * frame_samples(rate))
    return len(levels) > 2 and bool(np.ptp(levels) < STEADY_DB)


def loud_frames(samples: Samples, rate: int) -> NDArray[np.bool_]:
    """For each frame: is it over a quarter of the way from the noise to the peaks?"""
    levels = _decibels(np.pad(samples, (0, frame_samples(rate) - 1), "edge"), frame_samples(rate))
    noise, peaks = np.percentile(levels, [5, 98])
    return levels > max(noise + (peaks - noise) / 4, peaks - 45)


def _decibels(samples: Samples, frame: int) -> Samples:
    frames = samples[: len(samples) // frame * frame].reshape(-1, frame)
    return 10 * np.log10(frames.var(1) + 1e-10)


def _quietest(levels: Samples) -> int:
    """The middle of the quietest stretch after the first fifth, and the later of equal ones."""
    width = min(PAUSE_FRAMES, len(levels) // 2)
    # The loudest frame counts for half, so that a word between two silences is not cut.
    windows = np.lib.stride_tricks.sliding_window_view(levels[len(levels) // 5 :], width)
    loudness = (windows.mean(1) + windows.max(1))[::-1]
    return len(levels) - int(loudness.argmin()) - width // 2
