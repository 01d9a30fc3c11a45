"""Aligning a loose transcript with what a model heard, letter by letter.

The alignment is in one of two states. Inside a match it pairs letters, with errors. Outside it
skips text and speech for free. It changes state only between words, and most readily where the text
ends a line and the speaker pauses. So a passage that one side lacks costs only its own stretch.

Long inputs are first divided at anchors, which are strings that occur once in each.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

# The steps of an alignment. DELETED is a letter of the text that was not heard.
SAME, SUBSTITUTED, DELETED, INSERTED, SKIPPED_TEXT, SKIPPED_SPEECH = range(6)
# The cost of an error, where a letter that is the same earns 1. Unrelated texts then score below 0,
# and a match above it even with a third of its letters wrong.
ERROR_COST = 1.2
USUAL_CELLS, MOST_CELLS = 1 << 20, 1 << 24  # in one alignment's table, at a byte each
ANCHOR_LETTERS = (16, 10, 6)  # shorter anchors are tried where longer ones leave too large a table

Steps = NDArray[np.int8]
Costs = NDArray[np.float32]


class Letters(NamedTuple):
    """One side of the alignment."""

    codes: NDArray[np.uint32]  # (N,) the letters, without spaces
    edge_costs: Costs  # (N + 1,) of starting or ending a match there; infinite within a word

    def part(self, start: int, end: int) -> "Letters":
        return Letters(self.codes[start:end], self.edge_costs[start : end + 1])


def align_loosely(text: Letters, speech: Letters) -> Steps:
    """The steps that take all of a text's letters, and all of those that were heard."""
    return np.concatenate([*_aligned(text, speech, False, False, ANCHOR_LETTERS)])


def _aligned(
    text: Letters, speech: Letters, from_match: bool, to_match: bool, lengths: tuple[int, ...]
) -> Iterator[Steps]:
    """Align a block, which starts and ends inside a match if it was cut out at anchors."""
    rows, columns = len(text.codes), len(speech.codes)
    if rows * columns <= (USUAL_CELLS if lengths == ANCHOR_LETTERS else MOST_CELLS):
        yield _best_steps(*text, *speech, from_match, to_match)
    elif lengths:
        corners = _thinned([(0, 0), *_anchors(text, speech, lengths[0]), (rows, columns)])
        for block in range(1, len(corners)):
            (top, left), (bottom, right) = corners[block - 1 : block + 1]
            ends = from_match or block > 1, to_match or block < len(corners) - 1
            yield from _aligned(
                text.part(top, bottom), speech.part(left, right), *ends, lengths[1:]
            )
    else:  # they have nothing in common, unless it is at their ends
        height, width = (min(size // 2, int(MOST_CELLS**0.5)) for size in (rows, columns))
        yield _best_steps(*text.part(0, height), *speech.part(0, width), from_match, False)
        yield np.full(rows - 2 * height, SKIPPED_TEXT, np.int8)
        yield np.full(columns - 2 * width, SKIPPED_SPEECH, np.int8)
        last = text.part(rows - height, rows), speech.part(columns - width, columns)
        yield _best_steps(*last[0], *last[1], False, to_match)


def _anchors(text: Letters, speech: Letters, length: int) -> list[tuple[int, int]]:
    """The starts of the most strings that occur once in each, and in the same order."""
    (ours, rows), (theirs, columns) = (_unique_strings(side, length) for side in (text, speech))
    _, in_text, in_speech = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    order = np.argsort(rows[in_text])
    rows, columns = rows[in_text][order], columns[in_speech][order]
    # The longest increasing subsequence of the columns, by patience sorting.
    tops, top_places, previous = list[int](), list[int](), np.full(len(rows), -1)
    for place, column in enumerate(map(int, columns)):
        pile = bisect_left(tops, column)
        tops[pile : pile + 1], top_places[pile : pile + 1] = [column], [place]
        previous[place] = top_places[pile - 1] if pile else -1
    chain, place = [], top_places[-1] if tops else -1
    while place >= 0:
        chain.append((int(rows[place]), int(columns[place])))
        place = previous[place]
    return chain[::-1]


def _unique_strings(side: Letters, length: int) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """The hashes of the strings of this length that start a word and occur once, and where."""
    starts = np.flatnonzero(np.isfinite(side.edge_costs[: max(len(side.codes) - length + 1, 0)]))
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(length):
        hashes = hashes * np.uint64(1_000_003) + side.codes[starts + offset]
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return distinct[counts == 1], starts[first[counts == 1]]


def _thinned(corners: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keep as few corners as leave small blocks, since any anchor may be a coincidence."""
    kept = [corners[0]]
    for corner, following in pairwise(corners[1:]):
        if (following[0] - kept[-1][0]) * (following[1] - kept[-1][1]) > USUAL_CELLS:
            kept.append(corner)
    return [*kept, corners[-1]]


@numba.njit(cache=True, nogil=True)
def _best_steps(
    text: NDArray[np.uint32],
    text_costs: Costs,
    speech: NDArray[np.uint32],
    speech_costs: Costs,
    from_match: bool,
    to_match: bool,
) -> Steps:
    """The best alignment of a block, by dynamic programming over both states."""
    rows, columns, changed = len(text), len(speech), 7
    # For each cell, the step into it: inside a match in the low three bits, and outside above them.
    arrivals = np.empty((rows + 1, columns + 1), np.uint8)
    inside, outside = np.full(columns + 1, -np.inf), np.full(columns + 1, -np.inf)
    for row in range(rows + 1):
        diagonal = -np.inf
        for column in range(columns + 1):
            matched, step = inside[column] - ERROR_COST, DELETED
            skipped, skip = outside[column], SKIPPED_TEXT
            if column and inside[column - 1] - ERROR_COST > matched:
                matched, step = inside[column - 1] - ERROR_COST, INSERTED
            if column and outside[column - 1] > skipped:
                skipped, skip = outside[column - 1], SKIPPED_SPEECH
            if row and column:
                is_same = text[row - 1] == speech[column - 1]
                paired = diagonal + (1.0 if is_same else -ERROR_COST)
                if paired >= matched:
                    matched, step = paired, SAME if is_same else SUBSTITUTED
            elif not (row or column):
                matched, skipped = (0.0, -np.inf) if from_match else (-np.inf, 0.0)
            edge_cost = text_costs[row] + speech_costs[column]
            if skipped - edge_cost > matched:
                matched, step = skipped - edge_cost, changed
            elif matched - edge_cost > skipped:
                skipped, skip = matched - edge_cost, changed
            diagonal, inside[column], outside[column] = inside[column], matched, skipped
            arrivals[row, column] = step + 8 * skip

    steps, count = np.empty(rows + columns, np.int8), 0
    row, column = rows, columns
    is_inside = to_match and inside[columns] > -np.inf
    while row or column:
        step = arrivals[row, column] % 8 if is_inside else arrivals[row, column] // 8
        if step == changed:
            is_inside = not is_inside
            continue
        steps[count], count = step, count + 1
        row -= step != INSERTED and step != SKIPPED_SPEECH
        column -= step != DELETED and step != SKIPPED_TEXT
    return steps[:count][::-1].copy()
