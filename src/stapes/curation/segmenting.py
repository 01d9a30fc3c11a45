"""Cutting a long recording and its loose transcript into utterances.

The text is aligned with what a model heard. A cut is a place where both are between two words and
the speaker pauses. What lies between two cuts is kept if its errors look like the model's usual
ones, and such stretches are then joined into utterances.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.curation import matching
from stapes.curation.matching import DELETED, INSERTED, SAME, SUBSTITUTED, Letters, Steps
from stapes.recognition.transcript import Segment
from stapes.text.normalise import clean
from stapes.text.wording import letters_of, word_spans

SENTENCE_END = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964\u0589]\W*$")
# What it costs to start or end a match: at the end of a line or sentence, after other punctuation,
# or between any two words; and in a clear pause, in a short one, or in none.
TEXT_COSTS, SPEECH_COSTS = (1.0, 2.5, 4.0), (0.0, 2.0, 4.0)
CLEAR_PAUSE, SHORT_PAUSE, LONG_PAUSE = 0.3, 0.1, 1.0  # seconds. No utterance holds a long one.
MARGIN_SECONDS = 0.4  # the most that is kept around an utterance's words
WORST_ERROR_RATE = 0.5  # in letters: a stretch with more is no match, however weak the model

Fate = Literal["kept", "no speech", "not written", "not spoken", "no match", "too long"]


class Stretch(NamedTuple):
    """A part of a recording, in seconds, with its part of the text. Either may be empty."""

    fate: Fate
    start: float
    end: float
    text: str  # as it was written
    line: int  # on which that starts
    words: int  # how many it has
    heard: str


class _Text:
    """A transcript's words. Their boundaries count from 0, before the first."""

    def __init__(self, text: str, language: str) -> None:
        self.text = text
        self.spans = np.fromiter(word_spans(text, language), np.dtype((np.int64, 2)))
        self.line_ends = np.fromiter((each.start() for each in re.finditer("\n", text)), np.int64)
        costs = np.full(len(self.spans) + 1, TEXT_COSTS[0], np.float32)
        for boundary, ((start, end), (following, _)) in enumerate(pairwise(self.spans), 1):
            if "\n" not in text[end:following] and not SENTENCE_END.search(text[start:end]):
                costs[boundary] = TEXT_COSTS[2 if text[end - 1].isalnum() else 1]
        self.costs = costs
        words = (text[start:end] for start, end in self.spans)
        self.letters, self.places = _letters(words, costs, language)

    def between(self, first: int, last: int) -> tuple[str, int]:
        """The text between two boundaries, and the line on which it starts."""
        start = self.spans[first, 0] if first < len(self.spans) else len(self.text)
        line = int(np.searchsorted(self.line_ends, start)) + 1
        return clean(self.text[start : self.spans[last - 1, 1]] if last > first else ""), line


class _Speech:
    """The words that were heard, in arrays, since ten hours have 100,000.

    Attributes:
        starts: For each word, where an utterance that starts with it would, with its margin.
        ends: Likewise where one would end.
        pauses: The seconds without a word at each boundary.
    """

    def __init__(self, pieces: Iterable[Segment], language: str) -> None:
        self.words: list[str] = []
        times, known = array("d"), dict[str, str]()
        for piece in pieces:
            for word in (word for word in piece.words if letters_of(word.text, language)):
                self.words.append(known.setdefault(word.text, word.text))
                times.extend((word.start, word.end, piece.start, piece.end))
        starts, ends, earliest, latest = np.reshape(times, (-1, 4)).T
        self.pauses = np.r_[starts, np.inf] - np.r_[-np.inf, ends]
        margins = np.minimum(self.pauses / 2, MARGIN_SECONDS)
        self.starts = np.maximum(starts - margins[:-1], earliest).round(3)
        self.ends = np.minimum(ends + margins[1:], latest).round(3)
        self.ends[:-1] = np.minimum(self.ends[:-1], self.starts[1:])
        kinds = (self.pauses < CLEAR_PAUSE).astype(int) + (self.pauses < SHORT_PAUSE)
        costs = np.array(SPEECH_COSTS, np.float32)[kinds]
        self.letters, self.places = _letters(self.words, costs, language)


def _letters(
    words: Iterable[str], costs: NDArray[np.float32], language: str
) -> tuple[Letters, NDArray[np.int64]]:
    """The words' letters, with the boundaries' costs, and the letter at which each boundary is."""
    codes, places = array("I"), array("q", [0])
    for word in words:
        codes.extend(map(ord, letters_of(word, language)))
        places.append(len(codes))
    edge_costs = np.full(len(codes) + 1, np.inf, np.float32)
    edge_costs[np.array(places)] = costs
    return Letters(np.array(codes, np.uint32), edge_costs), np.array(places)


class _Cut(NamedTuple):
    step: int  # of the alignment, before which it lies
    written: int  # a boundary of the text's words
    heard: int  # and of those that were heard


def stretches_of(
    text: str, pieces: Iterable[Segment], duration: float, language: str, longest: float
) -> Iterator[Stretch]:
    """Divide a recording and its transcript into the utterances to keep, and all that is left.

    Args:
        text: The transcript, as it was written.
        pieces: What a model heard, with word times.
        duration: The recording's seconds.
        language: That of the speech, for its numbers and its case.
        longest: The most seconds in an utterance.

    Yields:
        Stretches in order, which together have every second and every word exactly once.
    """
    written, speech = _Text(text, language), _Speech(pieces, language)
    steps = matching.align_loosely(written.letters, speech.letters)

    def stretch(fate: Fate | None, first: _Cut, last: _Cut, start: float, end: float) -> Stretch:
        own, line = written.between(first.written, last.written)
        heard = " ".join(speech.words[first.heard : last.heard])
        if fate is None:
            with_text: Fate = "no match" if heard else "not spoken"
            fate = with_text if own else "not written" if heard else "no speech"
        return Stretch(fate, start, end, own, line, last.written - first.written, heard)

    done, now = _Cut(0, 0, 0), 0.0
    for run in _matching_runs(steps, written, speech):
        for first, last in _utterances(run, written, speech, longest):
            start, end = float(speech.starts[first.heard]), float(speech.ends[last.heard - 1])
            if start > now or first[1:] != done[1:]:
                yield stretch(None, done, first, now, start)
            yield stretch("kept" if end - start <= longest else "too long", first, last, start, end)
            done, now = last, end
    last = _Cut(len(steps), len(written.spans), len(speech.words))
    if round(duration, 3) > now or last[1:] != done[1:]:
        yield stretch(None, done, last, now, max(now, round(duration, 3)))


def _cuts(steps: Steps, written: _Text, speech: _Speech) -> Iterator[_Cut]:
    """Where the alignment can be cut: in a pause, with each word clearly on one side."""
    takes_text = (steps != INSERTED) & (steps != matching.SKIPPED_SPEECH)
    takes_speech = (steps != DELETED) & (steps != matching.SKIPPED_TEXT)
    rows, columns = (np.cumsum(np.r_[False, t], dtype=np.int32) for t in (takes_text, takes_speech))
    is_inside = np.r_[False, steps <= INSERTED, False]
    is_boundary = np.isfinite(written.letters.edge_costs)[rows] & (is_inside[1:] | is_inside[:-1])
    places = np.flatnonzero(is_boundary & np.isfinite(speech.letters.edge_costs)[columns])
    in_text = np.searchsorted(written.places, rows[places])
    in_speech = np.searchsorted(speech.places, columns[places])
    is_pause = speech.pauses[in_speech] >= SHORT_PAUSE
    found = map(_Cut._make, np.stack([places, in_text, in_speech], 1)[is_pause].tolist())
    for _, in_one_pause in groupby(found, lambda cut: cut.heard):
        cuts = list(in_one_pause)
        # Words that the model missed lie between them. Only the text can tell their side.
        edges = [cut for cut in cuts if is_inside[cut.step] != is_inside[cut.step + 1]]
        line_ends = [cut for cut in cuts if written.costs[cut.written] == TEXT_COSTS[0]]
        yield from cuts if len(cuts) == 1 else edges or line_ends * (len(line_ends) == 1)


def _matching_runs(steps: Steps, written: _Text, speech: _Speech) -> Iterator[list[_Cut]]:
    """The runs of cuts between which everything matches."""
    inside = steps[steps <= INSERTED]
    usual_rate = np.count_nonzero(inside) / max(len(inside), 1)

    def is_match(pair: tuple[_Cut, _Cut]) -> bool:
        first, last = pair
        has_words = last.heard > first.heard and last.written > first.written
        return has_words and _looks_right(steps[first.step : last.step], usual_rate)

    for matches, pairs in groupby(pairwise(_cuts(steps, written, speech)), is_match):
        if matches:
            run = list(pairs)
            yield [run[0][0], *(last for _, last in run)]


def _looks_right(steps: Steps, usual_rate: float) -> bool:
    """Whether these errors may be a model's, which gets that share of all letters wrong.

    A wrong text shows as a burst: of letters that only one side has, or of any errors.
    """
    if steps.max() > INSERTED or np.count_nonzero(steps) > WORST_ERROR_RATE * len(steps):
        return False
    is_same, is_paired = steps == SAME, steps <= SUBSTITUTED
    surplus = (steps == DELETED).astype(int) - (steps == INSERTED)
    one_sided = max(_largest_sum(side * surplus - 0.5 * is_paired) for side in (1, -1))
    burst = _largest_sum(np.where(is_same, -1.0, 1.0))
    return one_sided <= 2 + 30 * usual_rate and burst <= 5 + 30 * usual_rate


def _largest_sum(values: NDArray[np.float64]) -> float:
    """The largest sum of successive values."""
    sums = np.cumsum(np.r_[0, values])
    return float((sums - np.minimum.accumulate(sums)).max())


def _utterances(
    run: list[_Cut], written: _Text, speech: _Speech, longest: float
) -> Iterator[tuple[_Cut, _Cut]]:
    """Divide a run at its sentences and long pauses, and then at its best cuts until all fit."""

    def ends_utterance(cut: _Cut) -> bool:
        ends_sentence = written.costs[cut.written] == TEXT_COSTS[0]
        return bool(speech.pauses[cut.heard] >= (CLEAR_PAUSE if ends_sentence else LONG_PAUSE))

    def fitted(cuts: list[_Cut]) -> Iterator[tuple[_Cut, _Cut]]:
        start, end = speech.starts[cuts[0].heard], speech.ends[cuts[-1].heard - 1]
        if end - start <= longest or len(cuts) == 2:
            yield cuts[0], cuts[-1]
            return

        def merit(place: int) -> float:
            cut = cuts[place]
            off_centre = abs((speech.starts[cut.heard] - start) / (end - start) - 0.5)
            return speech.pauses[cut.heard] - 0.1 * written.costs[cut.written] - off_centre

        best = max(range(1, len(cuts) - 1), key=merit)
        yield from fitted(cuts[: best + 1])
        yield from fitted(cuts[best:])

    inner = (place for place in range(1, len(run) - 1) if ends_utterance(run[place]))
    for first, last in pairwise([0, *inner, len(run) - 1]):
        yield from fitted(run[first : last + 1])
