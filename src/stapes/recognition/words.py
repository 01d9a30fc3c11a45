"""Word timestamps, from the frames at which tokens were emitted."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.recognition.transcript import Word
from stapes.text.normalise import IS_CJK
from stapes.text.spelling import spelled_parts
from stapes.text.spoken import SpokenWord
from stapes.text.word_breaks import words_in_phrase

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

    A token of Chinese or Japanese is a word of its own. Thai and its like are cut by a dictionary.

    Args:
        emissions: The aligned tokens, in order.
        spellings: The text of each token, by its id.
        times: Converts an encoder frame to seconds.
    """
    phrases: list[list[Word]] = []  # between spaces: each token's part of it
    is_open, position = False, 0
    for part, count in spelled_parts([emission.token for emission in emissions], list(spellings)):
        emitted = emissions[position : position + count]
        position += count
        first, end = emitted[0].first, emitted[-1].end
        probability = math.prod(emission.probability for emission in emitted)
        for spaces_before, text in enumerate(part.split(" ")):
            is_open &= not (spaces_before or IS_CJK.match(text))
            if text:
                phrases += [] if is_open else [[]]
                phrases[-1].append(Word(text, times(first), times(end), probability))
            is_open = not IS_CJK.match(text[-1]) if text else is_open
    return [word for parts in phrases for word in _words_in(parts)]


def _words_in(parts: Sequence[Word]) -> list[Word]:
    """The words that these parts spell. A part that lies in two words is shared by its letters."""
    texts = words_in_phrase("".join(part.text for part in parts))
    if len(texts) == 1:
        return [_merged(parts)]
    letters = (letter for part in parts for letter in _letters(part))
    return [_merged([*islice(letters, len(text))]) for text in texts]


def _letters(word: Word) -> list[Word]:
    edges = np.linspace(word.start, word.end, len(word.text) + 1).tolist()
    confidence = word.confidence ** (1 / len(word.text))
    spans = zip(word.text, pairwise(edges), strict=True)
    return [Word(letter, *span, confidence) for letter, span in spans]


def _merged(parts: Sequence[Word]) -> Word:
    confidence = math.prod(part.confidence for part in parts)
    return Word("".join(part.text for part in parts), parts[0].start, parts[-1].end, confidence)


def as_written(aligned: Sequence[Word], transcript: Sequence[SpokenWord]) -> list[Word]:
    """Give a transcript's own words the times of what was aligned for them.

    Args:
        aligned: The words of the tokens that spell each `spoken`.
        transcript: Those with nothing spoken share the time between their neighbours, and get no
            confidence.
    """
    words, remaining = list[Word](), deque(aligned)
    for is_aligned, run in groupby(transcript, lambda word: bool(word.spoken)):
        if not is_aligned:
            texts = [word.written for word in run]
            start = words[-1].end if words else remaining[0].start
            end = remaining[0].start if remaining else start
            middles = np.linspace(start, end, len(texts) + 2)[1:-1].tolist()
            words += [Word(text, at, at, 0.0) for text, at in zip(texts, middles, strict=True)]
            continue
        for written, spoken in run:
            parts, missing = list[Word](), len(spoken.replace(" ", ""))
            while missing > 0 and remaining:
                parts.append(remaining.popleft())
                missing -= len(parts[-1].text)
            is_same = written == spoken or not parts
            words += parts if is_same else [replace(_merged(parts), text=written)]
    return [*words, *remaining]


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
