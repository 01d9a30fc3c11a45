"""From the frames of tokens to words with times."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.recognition.transcript import Word
from stapes.text.normalise import IS_CJK
from stapes.text.spelling import spelled_parts

REACH_SECONDS = 0.4  # of a word, beyond the frames at which the model emitted it


class Emission(NamedTuple):
    token: int
    first: int  # frames
    end: int
    chance: float


def words_of(
    emissions: Sequence[Emission], spellings: Sequence[str], times: Callable[[int], float]
) -> list[Word]:
    """From their first token to their last. A token of Chinese or Japanese is a word."""
    words: list[Word] = []
    is_open, position = False, 0
    for part, count in spelled_parts([emission.token for emission in emissions], list(spellings)):
        emitted = emissions[position : position + count]
        position += count
        first, end = emitted[0].first, emitted[-1].end
        chance = math.prod(emission.chance for emission in emitted)
        for spaces_before, text in enumerate(part.split(" ")):
            is_open &= not (spaces_before or IS_CJK.match(text))
            if text and is_open:
                last = words.pop()
                words.append(
                    Word(last.text + text, last.start, times(end), last.confidence * chance)
                )
            elif text:
                words.append(Word(text, times(first), times(end), chance))
            is_open = not IS_CJK.match(text[-1]) if text else is_open
    return words


def widened(words: Sequence[Word], loud: NDArray[np.bool_], step: float) -> list[Word]:
    """A model emits a word in a few frames. This gives each the sound around those.

    `loud` has a value for each `step` seconds. Two words part at the middle of the quiet between
    them, or of the gap if it has no quiet.
    """
    reach, count = round(REACH_SECONDS / step), len(loud)
    cores = [(min(round(w.start / step), count), min(round(w.end / step), count)) for w in words]
    limits = [0]
    for (_, end), (start, _) in pairwise(cores):
        quiet = end + np.flatnonzero(~loud[end:start])
        limits.append(int(np.median(quiet)) if len(quiet) else (end + start) // 2)
    found = []
    for word, (start, end), (low, high) in zip(
        words, cores, pairwise([*limits, count]), strict=False
    ):
        low, high = max(low, start - reach), min(high, end + reach)
        if len(sounding := low + np.flatnonzero(loud[low:high])):
            start, end = int(sounding[0]), int(sounding[-1]) + 1
        found.append(Word(word.text, start * step, end * step, word.confidence))
    return found
