"""Alignment with costs, rules for ties, and a reference that may offer alternatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# A word, or the alternatives at one place, each a sequence of the same.
Slot = str | list[list[Any]]
Pair = tuple[str, str]
# A path's cost, and its pairs as a chain from the last: (pair, earlier chain).
Cell = tuple[float, Any]

DEEPEST = 16
MOST_CELLS = 25_000_000


@dataclass(frozen=True)
class Costs:
    substitution: int = 1
    gap: int = 1
    preference: str = "sdi"  # among equal costs: substitution or match, deletion, insertion


def parse_alternatives(words: Sequence[str]) -> list[Slot]:
    """sclite's `{ a / b c / @ }`, where `@` is nothing. Raises ValueError for unmatched braces."""
    stack: list[list[list[Any]]] = [[[]]]
    for word in words:
        if word == "{":
            stack.append([[]])
        elif word == "}" and len(stack) > 1:
            choice = stack.pop()
            stack[-1][-1].append(choice)
        elif word == "/" and len(stack) > 1:
            stack[-1].append([])
        elif word == "}" or len(stack) > DEEPEST:
            raise ValueError
        elif word != "@":
            stack[-1][-1].append(word)
    if len(stack) > 1:
        raise ValueError
    return stack[0][0]


def align(reference: Sequence[Slot], hypothesis: Sequence[str], costs: Costs) -> list[Pair]:
    row: list[Cell] = [(0, None)]
    for word in hypothesis:
        row.append((row[-1][0] + costs.gap, (("", word), row[-1][1])))
    chain, pairs = _advance(row, reference, hypothesis, costs)[-1][1], []
    while chain:
        pair, chain = chain
        pairs.append(pair)
    return pairs[::-1]


def _advance(
    row: list[Cell], slots: Sequence[Slot], heard: Sequence[str], costs: Costs
) -> list[Cell]:
    """`row[j]` is the best path that has used j words of the hypothesis."""
    for slot in slots:
        if isinstance(slot, str):
            row = _after_word(row, slot, heard, costs)
        else:
            branches = [_advance(row, branch, heard, costs) for branch in slot]
            row = [min(cells, key=lambda cell: cell[0]) for cells in zip(*branches, strict=True)]
    return row


def _after_word(row: list[Cell], said: str, heard: Sequence[str], costs: Costs) -> list[Cell]:
    new: list[Cell] = [(row[0][0] + costs.gap, ((said, ""), row[0][1]))]
    for at, word in enumerate(heard):
        best: Cell = (math.inf, None)
        for move in costs.preference:
            if move == "s":
                (cost, chain), pair = row[at], (said, word)
                cost += costs.substitution * (said != word)
            else:
                (cost, chain), pair = (
                    (row[at + 1], (said, "")) if move == "d" else (new[at], ("", word))
                )
                cost += costs.gap
            if cost < best[0]:
                best = cost, (pair, chain)
        new.append(best)
    return new
