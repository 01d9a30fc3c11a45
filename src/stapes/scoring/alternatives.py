"""Texts in sclite's notation, which offer several readings, and the alignment of two such."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.scoring.weighted import Costs, Pair

DEEPEST = 16  # braces within braces
MOST_CELLS = 1_000_000_000  # of one utterance's table, at two bits each
WORTH_COMPILING = 300_000  # cells, which the interpreter fills in the time that numba takes to load
DELETABLE_GAP = 2 / 3  # of a gap's cost, as in sclite
NOTHING_OR_DELETABLE = re.compile(r"(?<!\S)(@|\([^\s()]+\))(?!\S)")
NOTHING = re.compile(r"(?<!\S)(@)(?!\S)")
MOVES = "sdi"  # as the table numbers them. At a join, 0 is its first branch and 1 the other.

Floats = NDArray[np.float32]  # as in sclite, whose roundings settle some ties
Integers = NDArray[np.int32]


class Node(NamedTuple):
    """A word, or a join of two branches, or with neither an alternative of no words."""

    word: str
    previous: int  # the node before, or the end of a join's first branch
    other: int = -1  # the end of a join's other branch
    deletable: bool = False


Lattice = list[Node]  # from its start to its end; each node comes after those that lead to it


def parse(text: str, words_of: Callable[[str], list[str]], deletable: bool = False) -> Lattice:
    """Read `{ a / b c / @ }`, where `@` is nothing, and with `deletable` also `(uh)`.

    `words_of` cuts the text between the marks. Raises ValueError for braces that do not match.
    """
    nodes, last = [Node("", -1)], 0
    # For each open brace: the node before it, and the end of its branches so far.
    braces: list[tuple[int, int | None]] = []

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    for piece in _marks_and_runs(text):
        if piece == "{":
            braces.append((last, None))
            if len(braces) > DEEPEST:
                raise ValueError
        elif piece == "}" or (piece == "/" and braces):
            if not braces:
                raise ValueError
            fork, joined = braces.pop()
            end = add(Node("", fork)) if last == fork else last
            last = end if joined is None else add(Node("", joined, end))
            if piece == "/":
                braces.append((fork, last))
                last = fork
        else:
            parts = (NOTHING_OR_DELETABLE if deletable else NOTHING).split(piece)
            for position, part in enumerate(parts):
                is_marked = position % 2 == 1
                if part == "@":
                    last = add(Node("", last))
                    continue
                for word in words_of(part[1:-1] if is_marked else part):
                    last = add(Node(word, last, deletable=is_marked))
    if braces:
        raise ValueError
    return nodes


def _marks_and_runs(text: str) -> Iterator[str]:
    """The marks need no spaces around them. A slash outside braces belongs to its word."""
    depth = 0
    for piece in re.split("([{}])", text):
        depth += (piece == "{") - (piece == "}")
        yield from re.split("(/)", piece) if depth > 0 else [piece]


def align_lattices(pairs: Sequence[tuple[Lattice, Lattice]], costs: Costs) -> list[list[Pair]]:
    """For each reference and its hypothesis, the cheapest alignment of any of their readings.

    A deletable word that stands alone is paired with itself, as sclite counts it as correct.
    """
    cells = sum(len(reference) * len(hypothesis) for reference, hypothesis in pairs)
    fill_row = _compiled() if cells > WORTH_COMPILING else _fill_row
    return [_trace(*pair, _best_moves(*pair, costs, fill_row)) for pair in pairs]


def _best_moves(
    reference: Lattice, hypothesis: Lattice, costs: Costs, fill_row: Callable[..., None]
) -> list[bytes]:
    """For each pair of nodes, the last move of the best path to them, four to a byte."""

    def gap(node: Node) -> float:
        if not node.word:
            return costs.empty_alternative
        return costs.gap * DELETABLE_GAP if node.deletable else costs.gap

    ids = {node.word: number for number, node in enumerate(hypothesis) if node.word}
    words = np.array([ids.get(node.word, -1) for node in hypothesis], np.int32)
    previous = np.array([node.previous for node in hypothesis], np.int32)
    other = np.array([node.other for node in hypothesis], np.int32)
    insertions = np.array([gap(node) for node in hypothesis], np.float32)
    preference = tuple(MOVES.index(move) for move in costs.preference)

    last_use = {end: n for n, node in enumerate(reference) for end in (node.previous, node.other)}
    rows = {-1: np.full(len(hypothesis), np.inf, np.float32)}  # of costs, while they are needed
    rows[-1][0] = 0
    moves, table = np.zeros(-(-len(hypothesis) // 4) * 4, np.uint8), []
    for number, node in enumerate(reference):
        above = rows[node.previous]
        if node.other >= 0:
            moves[: len(above)] = rows[node.other] < above
            rows[number] = np.minimum(above, rows[node.other])
        else:
            rows[number] = np.empty_like(above)
            deletion = np.float32(gap(node) if number else 0)
            substitution = np.float32(costs.substitution if node.word else np.inf)
            said = ids.get(node.word, -2), substitution, deletion
            heard = words, previous, other, insertions
            fill_row(above, said, heard, preference, rows[number], moves)
        table.append(
            (moves[::4] | moves[1::4] << 2 | moves[2::4] << 4 | moves[3::4] << 6).tobytes()
        )
        for end in (node.previous, node.other):
            if last_use[end] == number:
                rows.pop(end, None)
    return table


def _fill_row(
    above: Floats,
    said: tuple[int, np.float32, np.float32],
    heard: tuple[Integers, Integers, Integers, Floats],
    preference: tuple[int, int, int],
    row: Floats,
    moves: NDArray[np.uint8],
) -> None:
    """The costs and moves for one node of the reference, against every node of the hypothesis."""
    word, substitution, deletion = said
    words, previous, other, insertions = heard
    row[0], moves[0] = above[0] + deletion, 1
    for node in range(1, len(row)):
        before = previous[node]
        if other[node] >= 0:
            moves[node] = row[other[node]] < row[before]
            row[node] = min(row[before], row[other[node]])
            continue
        paired = above[before] if words[node] == word else above[before] + substitution
        by_move = paired, above[node] + deletion, row[before] + insertions[node]
        best = preference[0]
        for move in preference[1:]:
            if by_move[move] < by_move[best]:
                best = move
        row[node], moves[node] = by_move[best], best


@cache
def _compiled() -> Callable[..., None]:
    import numba

    return numba.njit(cache=True)(_fill_row)


def _trace(reference: Lattice, hypothesis: Lattice, table: list[bytes]) -> list[Pair]:
    pairs: list[Pair] = []
    row, column = len(reference) - 1, len(hypothesis) - 1
    while row or column:
        said, heard = reference[row], hypothesis[column]
        move = table[row][column // 4] >> 2 * (column % 4) & 3
        if said.other >= 0:
            row = said.other if move else said.previous
        elif heard.other >= 0:
            column = heard.other if move else heard.previous
        elif MOVES[move] == "s":
            pairs.append((said.word, heard.word))
            row, column = said.previous, heard.previous
        elif MOVES[move] == "d":
            pairs.append((said.word, said.word if said.deletable else ""))
            row = said.previous
        else:
            pairs.append((heard.word if heard.deletable else "", heard.word))
            column = heard.previous
    return [pair for pair in reversed(pairs) if any(pair)]
