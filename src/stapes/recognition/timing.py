"""When each token and word was said.

Shapes: T encoder frames, U tokens, S states.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.recognition.transcript import Word
from stapes.text.normalise import IS_CJK

BAND = 1024  # states that a search keeps, around its best one
REACH_SECONDS = 0.4  # of a word, beyond the frames at which the model emitted it

Floats = NDArray[np.floating]
Arcs = Callable[[int, slice], Floats]


class Emission(NamedTuple):
    token: int
    first: int  # frames
    end: int
    chance: float


def align_tokens(model: Any, hidden: Tensor, tokens: Sequence[int]) -> list[Emission] | None:
    """By the CTC head if there is one, or the transducer. None if `hidden` (T, D) is too short."""
    if not tokens:
        return []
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
    """With at most one token a frame, as the searches have it. State u has emitted u tokens."""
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


def words_of(
    emissions: Sequence[Emission], spellings: Sequence[str], times: Callable[[int], float]
) -> list[Word]:
    """From their first token to their last. A token of Chinese or Japanese is a word."""
    words: list[Word] = []
    is_open = False
    for token, first, end, chance in emissions:
        for at, text in enumerate(spellings[token].split(" ")):
            is_open &= not (at or IS_CJK.match(text))
            if text and is_open:
                last = words.pop()
                words.append(
                    Word(last.text + text, last.start, times(end), last.confidence * chance)
                )
            elif text:
                words.append(Word(text, times(first), times(end), chance))
            is_open = not IS_CJK.match(text[-1]) if text else is_open
    return words


def widened(words: Sequence[Word], loud: NDArray[np.bool_], step: float) -> list[Word]:
    """A model emits a word in a few frames. This gives each the sound around those.

    `loud` has a value for each `step` seconds. Two words part at the middle of the quiet between
    them, or of the gap if it has no quiet.
    """
    reach, count = round(REACH_SECONDS / step), len(loud)
    cores = [(min(round(w.start / step), count), min(round(w.end / step), count)) for w in words]
    limits = [0]
    for (_, end), (start, _) in pairwise(cores):
        quiet = end + np.flatnonzero(~loud[end:start])
        limits.append(int(np.median(quiet)) if len(quiet) else (end + start) // 2)
    found = []
    for word, (start, end), (low, high) in zip(
        words, cores, pairwise([*limits, count]), strict=False
    ):
        low, high = max(low, start - reach), min(high, end + reach)
        if len(sounding := low + np.flatnonzero(loud[low:high])):
            start, end = int(sounding[0]), int(sounding[-1]) + 1
        found.append(Word(word.text, start * step, end * step, word.confidence))
    return found
