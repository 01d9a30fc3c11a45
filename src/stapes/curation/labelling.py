"""Judging a teacher's transcript of a piece of speech: is it fit to train on?"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from stapes.recognition.transcript import Segment, Word
from stapes.text.unspoken import without_descriptions
from stapes.text.wording import letters_of

# A loop is a phrase of up to this many words that is said this often, over at least so many words.
LONGEST_PHRASE, LOOP_REPEATS, LOOP_WORDS = 10, 3, 7
MOST_LETTERS_PER_SECOND = 28  # a fast speaker says about 20
# Seconds of speech for each word, above which the text is a stock phrase or most of it is missing.
MOST_SECONDS_PER_WORD, SPARE_SECONDS = 1.5, 3
LEAST_CONFIDENCE = 1e-3  # so that one word cannot take the mean to 0

Fate = Literal["kept", "no words", "loop", "invented", "low confidence"]


def confidence_of(words: Sequence[Word]) -> float:
    """The geometric mean of the words' confidences, or 0 if there are none."""
    logs = [math.log(max(word.confidence, LEAST_CONFIDENCE)) for word in words]
    return round(math.exp(fmean(logs)), 4) if logs else 0.0


def fate_of(piece: Segment, language: str, min_confidence: float) -> Fate:
    """`kept`, or else the first filter that the piece fails."""
    words = [letters for word in piece.words if (letters := letters_of(word.text, language))]
    seconds = piece.end - piece.start
    if not (words and letters_of(without_descriptions(piece.text), language)):
        return "no words"
    if _has_loop(words):
        return "loop"
    is_too_fast = sum(map(len, words)) > MOST_LETTERS_PER_SECOND * seconds
    if is_too_fast or seconds > SPARE_SECONDS + MOST_SECONDS_PER_WORD * len(words):
        return "invented"
    return "kept" if confidence_of(piece.words) >= min_confidence else "low confidence"


def _has_loop(words: Sequence[str]) -> bool:
    for period in range(1, LONGEST_PHRASE + 1):
        repeated = 0  # the words in a row that equal the one a period earlier
        for earlier, word in zip(words, words[period:], strict=False):
            repeated = repeated + 1 if word == earlier else 0
            if repeated + period >= max(LOOP_REPEATS * period, LOOP_WORDS):
                return True
    return False
