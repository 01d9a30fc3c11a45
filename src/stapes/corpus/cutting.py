"""Cutting long recordings into equal pieces, for the models that need no transcript."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from stapes.audio.recording import Recording
from stapes.corpus.entry import Entry, Rejection, Row
from stapes.corpus.inspection import OVERSHOOT_SECONDS, unequal_pair
from stapes.errors import StapesError


def cut_long(rows: Sequence[Row], longest: float, jobs: int) -> list[Row]:
    """Replace each row of more than `longest` seconds by pieces that are no longer.

    The pieces have no transcript. A row whose audio cannot be read is left for the check to reject.
    """
    with ThreadPoolExecutor(jobs) as pool:
        return [piece for pieces in pool.map(partial(_pieces, longest), rows) for piece in pieces]


def _pieces(longest: float, row: Row) -> list[Row]:
    if isinstance(row, Rejection) or row.piped or row.cell or row.matrix is not None:
        return [row]
    if not row.audio or (row.end is not None and not longest < row.end - row.start < math.inf):
        return [row]
    try:
        seconds = [_seconds(row, file, longest) for file in filter(None, (row.audio, row.noisy))]
    except StapesError:
        return [row]
    if seconds[0] <= longest:
        return [row]
    if max(seconds) - min(seconds) > OVERSHOOT_SECONDS:
        return [Rejection(row.id, unequal_pair(row), row.where, row.split, subset=row.subset)]
    count = math.ceil(seconds[0] / longest)
    edges = [round(row.start + seconds[0] * number / count, 3) for number in range(count)]
    whole = replace(row, text="", stated_duration=None, rounding=0, possible_length=None)
    return [
        replace(whole, id=f"{row.id}-{round(1000 * start):08}", start=start, end=end)
        for start, end in zip(edges, [*edges[1:], row.end], strict=True)
    ]


def _seconds(entry: Entry, file: str, at_least: float) -> float:
    """How long the entry is in this file, if more than `at_least`. Only that excess is decoded."""
    start = entry.start + at_least
    excess = Recording(file, start, None if entry.end is None else entry.end - start, entry.member)
    return at_least + sum(map(len, excess.blocks())) / excess.rate
