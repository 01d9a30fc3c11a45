"""How likely an utterance's label is to be wrong.

A high error rate does not tell: hard audio has one too. But there the model is unsure of its own
words, and finds the label's plausible. So each difference is weighed by how sure the model is of
what it heard, and by how little it believes the label's words when they are forced on it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rapidfuzz.distance import Levenshtein

from stapes.curation.labelling import confidence_of
from stapes.errors import StapesError
from stapes.recognition.transcript import Word
from stapes.text.wording import letters_of, word_spans

if TYPE_CHECKING:
    from torch import Tensor

    from stapes.inference.transcriber import Transcriber

LEAST_PROBABILITY = 1e-4  # no one word is surer evidence than this
LESSER_SHARE = 0.25  # what the differences other than the weightiest count for


class Difference(NamedTuple):
    """A run of words in which a label and a hypothesis differ."""

    written: str  # the label's letters there
    heard: str
    evidence: float  # against the label, in nats


class Opinion(NamedTuple):
    """What a model makes of one utterance."""

    hypothesis: str
    confidence: float  # in that, from 0 to 1. It is low for hard audio.
    differences: list[Difference]


def opinion_of(model: "Transcriber", waveform: "Tensor", label: str, language: str) -> Opinion:
    """Transcribe a waveform at the model's rate, and weigh each difference from its label."""
    transcript = model.transcribe(waveform)
    heard = [word for word in transcript.words if letters_of(word.text, language)]
    written = [label[start:end] for start, end in word_spans(label, language)]
    written = [word.lower() if label.isupper() else word for word in written]
    ours, theirs = (
        [letters_of(word, language) for word in words]
        for words in (written, [word.text for word in heard])
    )
    # The label in the model's own case and punctuation, so that those count for nothing.
    restyled, runs = list[str](), []
    for (top, bottom), (left, right), is_same in _runs(ours, theirs):
        is_same = is_same or "".join(ours[top:bottom]) == "".join(theirs[left:right])
        before = sum(len(letters_of(word, language)) for word in restyled)
        restyled += [word.text for word in heard[left:right]] if is_same else written[top:bottom]
        if not is_same:
            runs.append((before, "".join(ours[top:bottom]), left, right))
    forced = _forced(model, waveform, " ".join(restyled), language) if runs else []
    differences = []
    for before, letters, left, right in runs:
        beliefs = [belief for place, belief in forced if before <= place < before + len(letters)]
        beliefs = beliefs or [0.0] * bool(letters)
        evidence = _evidence(beliefs, heard[left:right])
        differences.append(Difference(letters, "".join(theirs[left:right]), evidence))
    return Opinion(transcript.text, confidence_of(heard), differences)


def _runs(
    ours: Sequence[str], theirs: Sequence[str]
) -> list[tuple[tuple[int, int], tuple[int, int], bool]]:
    """Divide two lists of words into runs that are the same, and the runs between them."""
    runs, top, left = [], 0, 0
    for row, column, size in Levenshtein.opcodes(ours, theirs).as_matching_blocks():
        runs.append(((top, row), (left, column), False))
        top, left = row + size, column + size
        runs.append(((row, top), (column, left), True))
    return runs


def _forced(
    model: "Transcriber", waveform: "Tensor", text: str, language: str
) -> list[tuple[int, float]]:
    """For each word of a forced alignment, the letters before it and its probability."""
    try:
        words = model.align(waveform, text).words
    except StapesError:  # the text is empty, or cannot fit the audio
        return []
    forced, place = [], 0
    for word in words:
        forced.append((place, word.confidence))
        place += len(letters_of(word.text, language))
    return forced


def _evidence(beliefs: Sequence[float], heard: Sequence[Word]) -> float:
    """Roughly the log of the odds that the heard words were said, rather than the written ones."""

    def surprise(probability: float) -> float:
        return -math.log(max(probability, LEAST_PROBABILITY))

    against_written = sum(map(surprise, beliefs))
    for_heard = sum(surprise(1 - word.confidence) for word in heard)
    is_sure = min((word.confidence for word in heard), default=0.5)
    return is_sure * against_written + for_heard


def doubts(opinions: Sequence[Opinion]) -> list[float]:
    """How doubtful each label of a corpus is, from 0 for one that the model agrees with.

    A difference counts for less if it is a matter of a letter, or if it recurs in the corpus, as a
    model's habits of spelling do.
    """
    counts = Counter(each[:2] for opinion in opinions for each in opinion.differences)

    def weight(each: Difference) -> float:
        distance = Levenshtein.normalized_distance(each.written, each.heard)
        return each.evidence * distance / math.sqrt(counts[each[:2]])

    weights = ([*map(weight, opinion.differences)] for opinion in opinions)
    return [
        round((1 - LESSER_SHARE) * max(own, default=0) + LESSER_SHARE * sum(own), 3)
        for own in weights
    ]
