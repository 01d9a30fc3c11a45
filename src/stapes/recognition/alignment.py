"""Forced alignment: the frames at which a model emits given tokens.

Shapes: T encoder frames, U tokens, S states.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stapes.recognition.durations import align_with_durations
from stapes.recognition.heads import DurationHead, Heads, TransducerHead
from stapes.recognition.words import Emission

BAND = 1024  # the Viterbi search keeps this many states, around its best one
MOST_CELLS = 400_000_000  # frames times states, at a byte each, up to which that band is widened

Floats = NDArray[np.floating]
Arcs = Callable[[int, slice], Floats]


def align_tokens(
    heads: Heads, hidden: Tensor, tokens: Sequence[int], blank_id: int
) -> list[Emission] | None:
    """Force-align tokens with one utterance, by the CTC head or, failing that, the transducer.

    Args:
        heads: The model's output layers.
        hidden: The encoder's output, (T, D).
        tokens: The transcript's token ids.
        blank_id: The id of the blank.

    Returns:
        An emission for each token, or None if no head can align them with so few frames.
    """
    if not tokens:
        return []
    if isinstance(heads.transducer, DurationHead):
        return align_with_durations(heads.transducer, hidden, tokens)
    if len(tokens) > len(hidden):
        return None
    if heads.ctc is not None and (emissions := _by_ctc(heads.ctc, hidden, tokens, blank_id)):
        return emissions
    return _by_transducer(heads.transducer, hidden, tokens, blank_id) if heads.transducer else None


def _by_ctc(
    head: nn.Module, hidden: Tensor, tokens: Sequence[int], blank_id: int
) -> list[Emission] | None:
    labels = np.full(2 * len(tokens) + 1, blank_id, np.int64)  # a blank on each side of each token
    labels[1::2] = tokens
    skips = np.where(labels != np.roll(labels, 2), 0.0, -np.inf)
    skips[1] = -np.inf
    costs = np.stack([0 * labels, 0 * labels, skips])

    def arcs(frame: int, states: slice) -> Floats:
        return (
            costs[:, states]
            + head(hidden[frame]).float().log_softmax(0).numpy(force=True)[labels[states]]
        )

    if not (path := best_path(arcs, len(hidden), len(labels), finals=2)):
        return None
    emissions: dict[int, Emission] = {}
    for frame, (state, score) in enumerate(path):
        if state % 2:
            _, first, _, probability = emissions.get(state, (0, frame, 0, 0.0))
            emissions[state] = Emission(
                tokens[state // 2], first, frame + 1, max(probability, math.exp(score))
            )
    return list(emissions.values())


def _by_transducer(
    head: TransducerHead, hidden: Tensor, tokens: Sequence[int], blank_id: int
) -> list[Emission] | None:
    """Align with at most one token in each frame. In state u, u tokens have been emitted."""
    labels = torch.tensor([blank_id, *tokens], device=hidden.device)
    encoded, predicted = head.to_joiner(hidden), head.predictor.along(labels[None, 1:])[0]

    def arcs(frame: int, states: slice) -> Floats:
        log_probs = head.join(encoded[frame], predicted[states]).float().log_softmax(1)
        emits = log_probs.roll(1, 0).gather(1, labels[states, None])[:, 0]
        return torch.stack([log_probs[:, blank_id], emits]).numpy(force=True)

    if not (path := best_path(arcs, len(hidden), len(labels), finals=1)):
        return None
    emissions: list[Emission] = []
    for frame, (state, score) in enumerate(path):
        if state > len(emissions):
            emissions.append(Emission(tokens[state - 1], frame, frame + 1, math.exp(score)))
    return emissions


def best_path(
    arcs: Arcs, frames: int, states: int, finals: int, band: int = BAND
) -> list[tuple[int, float]]:
    """Banded Viterbi search through a left-to-right graph, from state 0.

    A weak model's best state falls behind the speech, since a blank costs less than a token that it
    does not hear. The band then misses the end, so it is widened. If memory allows no more, it
    moves at an even pace instead.

    Args:
        arcs: Takes a frame and a slice of S states, and returns scores (moves, S). Row m has the
            score of reaching each state from the one m states before it.
        frames: The number of frames.
        states: The number of states.
        finals: The path must end in one of this many last states.
        band: How many states to keep at each frame, at first.

    Returns:
        Each frame's state and the score of the arc into it. Empty if there is no path.
    """
    widest = min(states, max(band, MOST_CELLS // max(frames, 1)))
    while not (path := _path_in_band(arcs, frames, states, finals, band)) and band < widest:
        band = min(8 * band, widest)
    if not path and band < states:
        return _path_in_band(arcs, frames, states, finals, band, is_paced=True)
    return path


def _path_in_band(
    arcs: Arcs, frames: int, states: int, finals: int, band: int, is_paced: bool = False
) -> list[tuple[int, float]]:
    width, low = min(band, states), 0
    scores, backpointers = np.r_[0.0, np.full(width - 1, -np.inf)], []
    for frame in range(frames):
        middle = frame * states // frames - low if is_paced else scores.argmax()
        shift = int(np.clip(middle - width // 2, 0, states - width - low))
        low, scores = low + shift, np.r_[scores[shift:], np.full(shift, -np.inf)]
        candidates = arcs(frame, slice(low, low + width)).astype(np.float64)
        for move, candidate in enumerate(candidates):
            candidate[:move], candidate[move:] = -np.inf, candidate[move:] + scores[: width - move]
        scores = candidates.max(0)
        backpointers.append((low, candidates.argmax(0).astype(np.int8)))
    if low + width < states or scores[-finals:].max() == -np.inf:
        return []
    state, path = states - finals + int(scores[-finals:].argmax()), []
    for frame, (low, moves) in reversed(list(enumerate(backpointers))):
        previous = state - int(moves[state - low])
        path.append((state, float(arcs(frame, slice(previous, state + 1))[state - previous, -1])))
        state = previous
    return path[::-1]


def spread_evenly(tokens: Sequence[int], frames: int) -> list[Emission]:
    """Give each token an equal share of the frames, as a fallback when no alignment exists."""
    edges = [frames * index // len(tokens) for index in range(len(tokens) + 1)]
    return [
        Emission(token, edges[index], edges[index + 1], 0.0) for index, token in enumerate(tokens)
    ]
