"""Finding the speech in a recording of any length, and cutting it into pieces to recognise.

Silero's model says where speech is, to some 100 ms. The audio's level then places each cut: a piece
keeps the room's quiet around its speech, as a training utterance does, but no other sound.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional as F

from stapes.audio import silero
from stapes.audio.pauses import Piece, frame_levels, frame_samples, split_at_pauses
from stapes.audio.reading import resample
from stapes.audio.samples import Samples

SECTION_SECONDS = 120  # what is held in memory, and heard from a fresh state
# Silero's model misses faint speech, so each window is amplified as far as its neighbours allow.
AUDIBLE_LEVEL, LARGEST_GAIN, GAIN_WINDOWS = 0.02, 30, 63
POSSIBLE = 0.35  # speech lasts for as long as its probability stays above this
# The least sum of those probabilities. Notes and knocks reach 4, and the shortest words 7.
EVIDENCE = 5
DIP_WINDOWS, PHRASE_WINDOWS = 2, 12  # the longest gaps within a word, and within a phrase
RUN_UP_WINDOWS, LAG_WINDOWS = 8, 2  # of the backward pass: its start, and how late it comes on
CONCEIVABLE = 0.15  # a phrase that never reaches this backwards is no speech
# The next are in frames of 10 ms.
MARGIN = 50  # the most that is kept on each side of speech
MARGIN_SHARE = 0.05  # or this share of the longest piece: a model of long ones hears across pauses
SILENT_MARGIN = 10  # the most digital silence, which few models have been trained on
CLIP_SLACK = 100  # a clip with less than this to leave out stays whole, as when it is scored
OVERSHOOT = 10  # how far Silero's spans reach into a sound that adjoins the speech
# Another sound is one that stays this far above the room's level, for longer than a consonant does.
OTHER_SOUND_DB, OTHER_SOUND_FRAMES = 6, 25
DIGITAL_SILENCE_DB = -99


def speech_pieces(blocks: Iterable[Samples], rate: int, longest: float) -> Iterator[Piece]:
    """Cut a stream of mono blocks into pieces of speech, and leave out all else.

    Args:
        blocks: The recording, as (samples,) after (samples,).
        rate: Its sample rate, in Hz.
        longest: The most seconds in a piece. Speech that goes on for longer is cut at a pause.
    """
    frame = frame_samples(rate)
    widest_margin = max(MARGIN, round(100 * MARGIN_SHARE * min(longest, 30)))
    for start, samples in split_at_pauses(blocks, rate, max(SECTION_SECONDS, longest)):
        levels = frame_levels(samples, rate)
        spans = [
            (round(first * rate / frame), round(end * rate / frame))
            for first, end in speech_spans(samples, rate)
        ]
        spans = _with_margins(spans, levels, widest_margin)
        left_out = len(levels) - sum(end - first for first, end in spans)
        if spans and len(samples) <= longest * rate and left_out < CLIP_SLACK:
            spans = [(0, len(levels))]
        for first, end in spans:
            for piece in split_at_pauses([samples[first * frame : end * frame]], rate, longest):
                yield Piece(start + first * frame + piece.start, piece.samples)


def speech_spans(samples: Samples, rate: int) -> list[tuple[float, float]]:
    """When each stretch of speech starts and ends in a mono waveform, in seconds."""
    forwards = _probabilities(samples := resample(samples, rate, silero.RATE))
    needed = min(EVIDENCE, len(forwards) / 4)  # a clip may be one word, with nothing to spare
    spans, seconds = [], silero.WINDOW / silero.RATE
    for first, end in _phrases(forwards, needed):
        # Once it has heard speech, Silero's model can stay on through seconds of music. Backwards,
        # the music comes first. That pass misses some speech, so it may only move a phrase's end.
        backwards = _heard_backwards(samples, first, end)
        if agreed := _phrases(np.sqrt(forwards[first:end] * backwards), needed):
            end = min(end, first + agreed[-1][1] + LAG_WINDOWS)
        if backwards.max() > CONCEIVABLE:
            spans.append((first * seconds, end * seconds))
    return spans


def _phrases(probabilities: Samples, needed: float) -> list[tuple[int, int]]:
    """The spans of windows that are speech. In each, some word's probabilities sum to `needed`."""
    edges = np.flatnonzero(np.diff(probabilities > POSSIBLE, prepend=False, append=False))
    runs = [(first, end) for first, end in edges.reshape(-1, 2).tolist()]
    sure = np.zeros(len(probabilities), bool)
    for first, end in _joined(runs, DIP_WINDOWS):
        sure[first:end] = probabilities[first:end].sum() >= needed
    # A short word needs no evidence of its own in a phrase that has some.
    return [span for span in _joined(runs, PHRASE_WINDOWS) if sure[slice(*span)].any()]


def _heard_backwards(samples: Samples, first: int, end: int) -> Samples:
    """The probabilities of these windows, when they are played in reverse to a fresh model."""
    phrase = samples[first * silero.WINDOW : (end + RUN_UP_WINDOWS) * silero.WINDOW]
    phrase = np.pad(phrase, (0, -len(phrase) % silero.WINDOW))
    return _probabilities(phrase[::-1].copy())[::-1][: end - first]


def _joined(spans: Iterable[tuple[int, int]], widest_gap: int) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for first, end in spans:
        if joined and first - joined[-1][1] <= widest_gap:
            earlier = joined.pop()
            first, end = min(first, earlier[0]), max(end, earlier[1])
        joined.append((first, end))
    return joined


def _probabilities(samples: Samples) -> Samples:
    if not len(samples):
        return samples
    windows = silero.windows_of(torch.tensor(samples, dtype=torch.float32))
    levels = torch.from_numpy(windows.numpy().std(1))
    nearby = F.max_pool1d(levels[None], GAIN_WINDOWS, stride=1, padding=GAIN_WINDOWS // 2)[0]
    gains = AUDIBLE_LEVEL / nearby.clip(AUDIBLE_LEVEL / LARGEST_GAIN, AUDIBLE_LEVEL)
    return silero.silero()(windows * gains[:, None]).numpy()


def _with_margins(
    spans: Iterable[tuple[int, int]], levels: Samples, widest: int
) -> list[tuple[int, int]]:
    """Widen spans of frames, and join those that then meet. `levels` has each frame's, in dB."""
    widened = []
    for first, end in spans:
        end = min(end, len(levels))
        inside = min(OVERSHOOT, (end - first) // 3)
        before = _margin(levels[: first + inside][::-1], inside, widest)
        widened.append((first - before, end + _margin(levels[end - inside :], inside, widest)))
    return _joined(widened, 0)


def _margin(outwards: Samples, inside: int, widest: int) -> int:
    """How many frames to add at one edge of a span. Negative, if another sound begins within it.

    Args:
        outwards: The frames' levels, in the order that leads away from the span's middle.
        inside: How many of them are in the span.
        widest: The most to add.
    """
    if not len(levels := outwards[: inside + widest]):
        return 0
    beyond = outwards[min(inside, len(levels) - 1) :][: widest + OTHER_SOUND_FRAMES]
    windows = sliding_window_view(
        np.pad(beyond, (0, OTHER_SOUND_FRAMES), "edge"), OTHER_SOUND_FRAMES
    )
    # A rise within the span counts only if it lasts beyond it. Otherwise it is the last syllable.
    lasting = np.pad(np.percentile(windows, 15, axis=1), (inside, 0), "edge")
    sustained = np.minimum(levels, lasting[: len(levels)])
    is_silent = levels < DIGITAL_SILENCE_DB
    room = np.minimum.accumulate(np.where(is_silent, np.inf, levels))
    stops = sustained > room + OTHER_SOUND_DB
    stops[inside + SILENT_MARGIN :] |= is_silent[inside + SILENT_MARGIN :]
    return (int(stops.argmax()) if stops.any() else len(levels)) - inside
