"""Weighted edit-distance alignment, with the costs and the tie-breaking of sclite or WeNet.

The usual table of edit costs is never filled cell by cell. Instead:

1. An alignment costs one gap for every unit of both sequences, minus a gain for each pair that it
makes. Under sclite's costs the gain is 6 for a match and 2 for a substitution, or 3 to 1.
2. Spell each unit with three letters, the first of which all units share. The greatest gain is then
the length of the two spellings' longest common subsequence (Tiskin's blow-up).
3. A row of the table for that problem is a bit vector, which follows from the row above by an
addition (Crochemore et al., 2001). Python's integers hold bit vectors of any length.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

Pair = tuple[str, str]  # a reference unit and a hypothesis unit; an empty string marks a gap

KEPT_MASKS = 1024  # how many units' bit masks are cached
FEWEST_BLOCK_ROWS = 512


@dataclass(frozen=True)
class Costs:
    """The edit costs of a scoring style, and its rule for ties."""

    substitution: int = 1
    gap: int = 1  # a deletion or an insertion
    preference: str = "sdi"  # the order for ties: substitution or match, deletion, insertion
    empty_alternative: float = 0  # the cost of choosing `@`, in sclite's notation


def align(reference: Sequence[str], hypothesis: Sequence[str], costs: Costs) -> list[Pair]:
    """Return the cheapest alignment. Ties are broken from the end, by `costs.preference`."""
    table = _GainTable(hypothesis, costs)
    rows = table.rows_upwards(reference)
    pairs: list[Pair] = []
    reference_left, hypothesis_left = len(reference), len(hypothesis)
    row, above = next(rows), next(rows, 0)
    gain = table.gain(row, hypothesis_left)
    while reference_left and hypothesis_left:
        reference_unit, hypothesis_unit = (
            reference[reference_left - 1],
            hypothesis[hypothesis_left - 1],
        )
        pair_gain = table.match if reference_unit == hypothesis_unit else table.mismatch
        for move in costs.preference:
            if move == "s" and table.gain(above, hypothesis_left - 1) + pair_gain == gain:
                pair, gain = (reference_unit, hypothesis_unit), gain - pair_gain
                break
            if move == "d" and table.gain(above, hypothesis_left) == gain:
                pair = reference_unit, ""
                break
            if move == "i" and table.gain(row, hypothesis_left - 1) == gain:
                pair = "", hypothesis_unit
                break
        pairs.append(pair)
        if move != "d":
            hypothesis_left -= 1
        if move != "i":
            reference_left -= 1
            row, above = above, next(rows, 0)
    pairs += [(reference_unit, "") for reference_unit in reversed(reference[:reference_left])]
    pairs += [("", hypothesis_unit) for hypothesis_unit in reversed(hypothesis[:hypothesis_left])]
    return pairs[::-1]


class _GainTable:
    """The table of gains, in which each row is an integer used as a bit vector.

    A row has a bit for each letter of the hypothesis's spelling, which is 0 where the gain rises.
    """

    def __init__(self, hypothesis: Sequence[str], costs: Costs) -> None:
        divisor = math.gcd(2 * costs.gap, costs.substitution)
        # A match gains one for each letter of a unit, and a mismatch one for each shared letter.
        self.match = 2 * costs.gap // divisor
        self.mismatch = self.match - costs.substitution // divisor
        self.first_row = (1 << self.match * len(hypothesis)) - 1
        first_letters = self.first_row // ((1 << self.match) - 1)
        self.shared_letters = first_letters * ((1 << self.mismatch) - 1)
        self.first_bits: dict[str, list[int]] = defaultdict(list)
        for position, unit in enumerate(hypothesis):
            self.first_bits[unit].append(self.match * position)

    def gain(self, row: int, length: int) -> int:
        """The greatest gain in this row, with the first `length` units of the hypothesis."""
        letters = self.match * length
        return letters - (row & ((1 << letters) - 1)).bit_count()

    def rows_upwards(self, reference: Sequence[str]) -> Iterator[int]:
        """Yield the rows from last to first. To bound memory, each block is computed twice."""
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
