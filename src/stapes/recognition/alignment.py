"""Forced alignment: the frames at which a model emits given tokens.

Shapes: T encoder frames, U tokens, S states.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.recognition.words import Emission

BAND = 1024  # states that a search keeps, around its best one

Floats = NDArray[np.floating]
Arcs = Callable[[int, slice], Floats]


def align_tokens(model: Any, hidden: Tensor, tokens: Sequence[int]) -> list[Emission] | None:
    """By the CTC head if there is one, or the transducer. None if `hidden` (T, D) is too short."""
    if not tokens:
        return []
    if len(tokens) > len(hidden):
        return None
    found = _by_ctc(model.ctc, hidden, tokens) if model.ctc is not None else None
    return found or (_by_transducer(model, hidden, tokens) if hasattr(model, "predictor") else None)


def _by_ctc(head: Any, hidden: Tensor, tokens: Sequence[int]) -> list[Emission] | None:
    labels = np.zeros(2 * len(tokens) + 1, np.int64)  # a blank on each side of each token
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
    found: dict[int, Emission] = {}
    for frame, (state, score) in enumerate(path):
        if state % 2:
            _, first, _, chance = found.get(state, (0, frame, 0, 0.0))
            found[state] = Emission(
                tokens[state // 2], first, frame + 1, max(chance, math.exp(score))
            )
    return list(found.values())


def _by_transducer(model: Any, hidden: Tensor, tokens: Sequence[int]) -> list[Emission] | None:
    """With at most one token a frame. State u has emitted u tokens."""
    labels = torch.tensor([0, *tokens], device=hidden.device)
    encoded, predicted = model.to_joiner(hidden), model.predictor.along(labels[None, 1:])[0]

    def arcs(frame: int, states: slice) -> Floats:
        log_probs = model.join(encoded[frame], predicted[states]).float().log_softmax(1)
        emits = log_probs.roll(1, 0).gather(1, labels[states, None])[:, 0]
        return torch.stack([log_probs[:, 0], emits]).numpy(force=True)

    if not (path := best_path(arcs, len(hidden), len(labels), finals=1)):
        return None
    found: list[Emission] = []
    for frame, (state, score) in enumerate(path):
        if state > len(found):
            found.append(Emission(tokens[state - 1], frame, frame + 1, math.exp(score)))
    return found


def best_path(
    arcs: Arcs, frames: int, states: int, finals: int, band: int = BAND
) -> list[tuple[int, float]]:
    """Viterbi's search from state 0 to one of the last `finals`: each frame's state and score.

    `arcs(frame, states)` is (moves, S), the score of coming to each from so many states before. The
    path is empty if there is none.
    """
    width, low = min(band, states), 0
    scores, steps = np.r_[0.0, np.full(width - 1, -np.inf)], []
    for frame in range(frames):
        shift = int(np.clip(scores.argmax() - width // 2, 0, states - width - low))
        low, scores = low + shift, np.r_[scores[shift:], np.full(shift, -np.inf)]
        ways = arcs(frame, slice(low, low + width)).astype(np.float64)
        for move, way in enumerate(ways):
            way[:move], way[move:] = -np.inf, way[move:] + scores[: width - move]
        scores = ways.max(0)
        steps.append((low, ways.argmax(0).astype(np.int8)))
    if low + width < states or scores[-finals:].max() == -np.inf:
        return []
    state, path = states - finals + int(scores[-finals:].argmax()), []
    for frame, (low, moves) in reversed(list(enumerate(steps))):
        first = state - int(moves[state - low])
        path.append((state, float(arcs(frame, slice(first, state + 1))[state - first, -1])))
        state = first
    return path[::-1]


def spread_evenly(tokens: Sequence[int], frames: int) -> list[Emission]:
    """Where no alignment exists."""
    edges = [frames * at // len(tokens) for at in range(len(tokens) + 1)]
    return [Emission(token, edges[at], edges[at + 1], 0.0) for at, token in enumerate(tokens)]
