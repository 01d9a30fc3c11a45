"""Word timestamps, from the frames at which tokens were emitted."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.recognition.transcript import Word
from stapes.text.normalise import IS_CJK
from stapes.text.spelling import spelled_parts

REACH_SECONDS = 0.4  # how far a word may extend beyond the frames that emitted it


class Emission(NamedTuple):
    """A token, its probability, and its encoder frames from `first` up to but excluding `end`."""

    token: int
    first: int
    end: int
    probability: float


def words_of(
    emissions: Sequence[Emission], spellings: Sequence[str], times: Callable[[int], float]
) -> list[Word]:
    """Group tokens into words, each of which lasts from its first token to its last.

    A token of Chinese or Japanese is a word of its own.

    Args:
        emissions: The aligned tokens, in order.
        spellings: The text of each token, by its id.
        times: Converts an encoder frame to seconds.
    """
    words: list[Word] = []
    is_open, position = False, 0
    for part, count in spelled_parts([emission.token for emission in emissions], list(spellings)):
        emitted = emissions[position : position + count]
        position += count
        first, end = emitted[0].first, emitted[-1].end
        probability = math.prod(emission.probability for emission in emitted)
        for spaces_before, text in enumerate(part.split(" ")):
            is_open &= not (spaces_before or IS_CJK.match(text))
            if text and is_open:
                last = words.pop()
                words.append(
                    Word(last.text + text, last.start, times(end), last.confidence * probability)
                )
            elif text:
                words.append(Word(text, times(first), times(end), probability))
            is_open = not IS_CJK.match(text[-1]) if text else is_open
    return words


def widened(words: Sequence[Word], loud: NDArray[np.bool_], step: float) -> list[Word]:
    """Extend each word over the sound around it, since a model emits it in only a few frames.

    The boundary between two words is the middle of the silence between them, or of the gap if there
    is no silence.

    Args:
        words: The words, with the times of their emissions.
        loud: Whether there is sound, for each `step` of the recording.
        step: In seconds.
    """
    reach, count = round(REACH_SECONDS / step), len(loud)
    cores = [(min(round(w.start / step), count), min(round(w.end / step), count)) for w in words]
    limits = [0]
    for (_, end), (start, _) in pairwise(cores):
        quiet = end + np.flatnonzero(~loud[end:start])
        limits.append(int(np.median(quiet)) if len(quiet) else (end + start) // 2)
    extended = []
    for word, (start, end), (low, high) in zip(
        words, cores, pairwise([*limits, count]), strict=False
    ):
        low, high = max(low, start - reach), min(high, end + reach)
        if len(sounding := low + np.flatnonzero(loud[low:high])):
            start, end = int(sounding[0]), int(sounding[-1]) + 1
        extended.append(Word(word.text, start * step, end * step, word.confidence))
    return extended
