"""Alignment of two sequences under a scorer's costs and its rule for ties.

The usual table of edit costs is never filled cell by cell. An alignment costs as much as a gap
for every unit of both sequences, less a gain for each pair that it makes: under sclite's costs,
6 for a match and 2 for a substitution, or 3 to 1. Spell each unit with three letters, of which
the first is common to all units, and the greatest gain is the length of the spellings' longest
common subsequence (Tiskin's blow-up). A row of that table is a bit vector, which follows from the
one above by an addition (Crochemore et al., 2001), and Python's integers have any length.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

Pair = tuple[str, str]  # of the reference and the hypothesis; an empty string marks a gap

KEPT_MASKS = 1024
FEWEST_BLOCK_ROWS = 512


@dataclass(frozen=True)
class Costs:
    substitution: int = 1
    gap: int = 1  # a deletion or an insertion
    preference: str = "sdi"  # among equal costs: substitution or match, deletion, insertion
    empty_alternative: float = 0


def align(reference: Sequence[str], hypothesis: Sequence[str], costs: Costs) -> list[Pair]:
    """The cheapest alignment. Ties are settled from the end backwards, by `costs.preference`."""
    table = _GainTable(hypothesis, costs)
    rows = table.rows_upwards(reference)
    pairs: list[Pair] = []
    said_left, heard_left = len(reference), len(hypothesis)
    row, above = next(rows), next(rows, 0)
    gain = table.gain(row, heard_left)
    while said_left and heard_left:
        said, heard = reference[said_left - 1], hypothesis[heard_left - 1]
        paired = table.match if said == heard else table.mismatch
        for move in costs.preference:
            if move == "s" and table.gain(above, heard_left - 1) + paired == gain:
                pair, gain = (said, heard), gain - paired
                break
            if move == "d" and table.gain(above, heard_left) == gain:
                pair = said, ""
                break
            if move == "i" and table.gain(row, heard_left - 1) == gain:
                pair = "", heard
                break
        pairs.append(pair)
        if move != "d":
            heard_left -= 1
        if move != "i":
            said_left -= 1
            row, above = above, next(rows, 0)
    pairs += [(said, "") for said in reversed(reference[:said_left])]
    pairs += [("", heard) for heard in reversed(hypothesis[:heard_left])]
    return pairs[::-1]


class _GainTable:
    """A row has a bit for each letter of the hypothesis's spelling: 0 where the gain rises."""

    def __init__(self, hypothesis: Sequence[str], costs: Costs) -> None:
        divisor = math.gcd(2 * costs.gap, costs.substitution)
        self.match = 2 * costs.gap // divisor  # the gain, and the number of a unit's letters
        self.mismatch = self.match - costs.substitution // divisor  # and of those that all share
        self.first_row = (1 << self.match * len(hypothesis)) - 1
        first_letters = self.first_row // ((1 << self.match) - 1)
        self.shared_letters = first_letters * ((1 << self.mismatch) - 1)
        self.first_bits: dict[str, list[int]] = defaultdict(list)
        for position, unit in enumerate(hypothesis):
            self.first_bits[unit].append(self.match * position)

    def gain(self, row: int, heard: int) -> int:
        """The greatest gain with the first `heard` units of the hypothesis."""
        letters = self.match * heard
        return letters - (row & ((1 << letters) - 1)).bit_count()

    def rows_upwards(self, reference: Sequence[str]) -> Iterator[int]:
        """From the last row to the first. To bound memory, blocks of rows are computed twice."""
        letters_of = lru_cache(KEPT_MASKS)(self._letters_of)

        def block(row: int, start: int) -> list[int]:
            rows = [row]
            for unit in reference[start : start + size]:
                for letters in letters_of(unit):
                    rising = row & letters
                    row = (row + rising) | (row ^ rising)
                rows.append(row := row & self.first_row)
            return rows

        size = max(math.isqrt(len(reference)), FEWEST_BLOCK_ROWS)
        starts = range(0, len(reference), size)
        tops = [self.first_row]
        for start in starts[:-1]:
            tops.append(block(tops[-1], start)[-1])
        for start in reversed(starts):
            yield from block(tops.pop(), start)[:0:-1]
        yield self.first_row

    def _letters_of(self, unit: str) -> list[int]:
        """For each letter of a unit's spelling, the hypothesis's letters that equal it."""
        masks = [self.shared_letters] * self.mismatch
        if first_bits := self.first_bits.get(unit):
            bits = bytearray(first_bits[-1] // 8 + 1)
            for bit in first_bits:
                bits[bit // 8] |= 1 << bit % 8
            letters = int.from_bytes(bits, "little") * ((1 << self.match) - (1 << self.mismatch))
            masks += [letters] * (self.match - self.mismatch)
        return masks
