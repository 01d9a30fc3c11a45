"""Parsing sclite's notation for alternative words into lattices, and aligning two lattices."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stapes.scoring.weighted import Costs, Pair

DEEPEST = 16  # the most levels of nested braces
MOST_CELLS = 1_000_000_000  # the limit on one utterance's table, whose cells take two bits each
WORTH_COMPILING = 300_000  # Python fills this many cells in the time that numba takes to load
DELETABLE_GAP = 2 / 3  # a deletable word's share of the cost of a gap, as in sclite
NOTHING_OR_DELETABLE = re.compile(r"(?<!\S)(@|\([^\s()]+\))(?!\S)")
NOTHING = re.compile(r"(?<!\S)(@)(?!\S)")
# The table stores a move as its index here: substitution or match, deletion, insertion. At a join
# it stores 0 for the first branch and 1 for the other.
MOVES = "sdi"

Floats = NDArray[np.float32]  # as in sclite, where rounding decides some ties
Integers = NDArray[np.int32]


class Node(NamedTuple):
    """A node of a lattice: a word, a join of two branches, or else an empty alternative."""

    word: str
    previous: int  # the node before, or the end of a join's first branch
    other: int = -1  # the end of a join's other branch
    deletable: bool = False


Lattice = list[Node]  # in topological order, from the start node to the end node


def parse(text: str, words_of: Callable[[str], list[str]], deletable: bool = False) -> Lattice:
    """Parse a text with alternatives, such as `{ a / b c / @ }`, where `@` stands for no word.

    Args:
        text: A reference or a hypothesis.
        words_of: Normalises the text between the marks, and cuts it into words.
        deletable: Whether a word in round brackets, such as `(uh)`, is optional.

    Raises:
        ValueError: If the braces do not match, or are nested too deeply.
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
    """Cut a text into braces, slashes and what lies between them.

    The marks need no spaces around them. A slash outside braces belongs to its word.
    """
    depth = 0
    for piece in re.split("([{}])", text):
        depth += (piece == "{") - (piece == "}")
        yield from re.split("(/)", piece) if depth > 0 else [piece]


def align_lattices(pairs: Sequence[tuple[Lattice, Lattice]], costs: Costs) -> list[list[Pair]]:
    """Return the cheapest alignment of each (reference, hypothesis) pair, over all their paths.

    An unmatched deletable word is paired with itself, because sclite counts it as correct.
    """
    cells = sum(len(reference) * len(hypothesis) for reference, hypothesis in pairs)
    fill_row = _compiled() if cells > WORTH_COMPILING else _fill_row
    return [_trace(*pair, _best_moves(*pair, costs, fill_row)) for pair in pairs]


def _best_moves(
    reference: Lattice, hypothesis: Lattice, costs: Costs, fill_row: Callable[..., None]
) -> list[bytes]:
    """For each pair of nodes, the last move of the best path to them. A byte packs four moves."""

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
    rows = {-1: np.full(len(hypothesis), np.inf, np.float32)}  # cost rows that are still needed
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
            reference_node = ids.get(node.word, -2), substitution, deletion
            hypothesis_nodes = words, previous, other, insertions
            fill_row(above, reference_node, hypothesis_nodes, preference, rows[number], moves)
        table.append(
            (moves[::4] | moves[1::4] << 2 | moves[2::4] << 4 | moves[3::4] << 6).tobytes()
        )
        for end in (node.previous, node.other):
            if last_use[end] == number:
                rows.pop(end, None)
    return table


def _fill_row(
    above: Floats,
    reference_node: tuple[int, np.float32, np.float32],
    hypothesis_nodes: tuple[Integers, Integers, Integers, Floats],
    preference: tuple[int, int, int],
    row: Floats,
    moves: NDArray[np.uint8],
) -> None:
    """Fill `row` and `moves` for one node of the reference, against all the hypothesis's nodes."""
    word, substitution, deletion = reference_node
    words, previous, other, insertions = hypothesis_nodes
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
        reference_node, hypothesis_node = reference[row], hypothesis[column]
        move = table[row][column // 4] >> 2 * (column % 4) & 3
        if reference_node.other >= 0:
            row = reference_node.other if move else reference_node.previous
        elif hypothesis_node.other >= 0:
            column = hypothesis_node.other if move else hypothesis_node.previous
        elif MOVES[move] == "s":
            pairs.append((reference_node.word, hypothesis_node.word))
            row, column = reference_node.previous, hypothesis_node.previous
        elif MOVES[move] == "d":
            pairs.append(
                (reference_node.word, reference_node.word if reference_node.deletable else "")
            )
            row = reference_node.previous
        else:
            pairs.append(
                (hypothesis_node.word if hypothesis_node.deletable else "", hypothesis_node.word)
            )
            column = hypothesis_node.previous
    return [pair for pair in reversed(pairs) if any(pair)]
