"""Forced alignment for a transducer whose steps have durations: a banded Viterbi search.

In state u, u tokens have been emitted. As in the searches, the last step may leave the audio.

Shapes: T encoder frames, D encoder width, W states in the band, L durations.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stapes.recognition.heads import DurationHead
from stapes.recognition.words import Emission

# The states that are kept, around the best one. Each costs a pass through a large joiner, so the
# wide band is only for a text in which the narrow one gets lost.
BANDS = (64, 1024)


class _Frame(NamedTuple):
    """What tracing back needs of one frame. A step is coded as 2 × duration + tokens emitted."""

    low: int  # the band's first state
    arrivals: NDArray[np.int8]  # (W,) the step by which the best path reaches each state
    labels: NDArray[np.float32]  # (W,) the log-probability of the token that leaves each state


def align_with_durations(
    head: DurationHead, hidden: Tensor, tokens: Sequence[int]
) -> list[Emission] | None:
    """An emission for each token, from an utterance's encoder output (T, D). None if none fits.

    An emission lasts for its token's duration. One of duration 0 takes the rest of its frame, if no
    other token follows it there.
    """
    if len(tokens) > head.max_symbols * len(hidden):
        return None
    labels = torch.tensor([*tokens, head.predictor.blank_id], device=hidden.device)
    encoded, predicted = head.to_joiner(hidden), head.predictor.along(labels[None, :-1])[0]
    for band in BANDS:
        if path := _best_path(head, encoded, predicted, labels, min(band, len(labels))):
            limits = [*(frame for frame, _, _ in path[1:]), len(hidden)]
            return [
                Emission(token, frame, min(frame + max(duration, 1), limit), math.exp(score))
                for token, (frame, duration, score), limit in zip(tokens, path, limits, strict=True)
            ]
    return None


def _best_path(
    head: DurationHead, encoded: Tensor, predicted: Tensor, labels: Tensor, width: int
) -> list[tuple[int, int, float]]:
    """Each token's frame, duration and log-probability. Empty if the band misses the last state."""
    count, frames, low = len(labels) - 1, list[_Frame](), 0
    # Row d has the best scores of reaching each state d frames from now, and by which steps.
    scores = np.full((max(head.durations, 2), width), -np.inf)
    scores[0, 0], arrivals = 0, np.zeros(scores.shape, np.int8)
    codes = 2 * np.arange(len(scores), dtype=np.int8)[:, None]

    for frame in encoded:
        shift = int(np.clip(scores.max(0).argmax() - width // 2, 0, count + 1 - width - low))
        low, scores, arrivals = (
            low + shift,
            np.roll(scores, -shift, 1),
            np.roll(arrivals, -shift, 1),
        )
        scores[:, width - shift :] = -np.inf
        of_tokens, of_durations = head.log_probs(frame, predicted[low : low + width])
        blank = of_tokens[:, head.predictor.blank_id].numpy(force=True)
        label = of_tokens.gather(1, labels[low : low + width, None])[:, 0].numpy(force=True)
        by_blank, by_label = of_durations.permute(1, 2, 0).numpy(force=True)  # (L, W) each
        by_blank, by_label = by_blank + blank, by_label + label

        for state in range(1, width):  # tokens of duration 0 stay within the frame
            if (score := scores[0, state - 1] + by_label[0, state - 1]) > scores[0, state]:
                scores[0, state], arrivals[0, state] = score, 1
        frames.append(_Frame(low, arrivals[0].copy(), label))
        for emitted, steps in enumerate((by_blank, by_label)):
            reached = (scores[0] + steps[1:])[:, : width - emitted]
            is_better = reached > scores[1:, emitted:]
            np.copyto(scores[1:, emitted:], reached, where=is_better)
            np.copyto(arrivals[1:, emitted:], codes[1:] + emitted, where=is_better)
        scores, arrivals = np.roll(scores, -1, 0), np.roll(arrivals, -1, 0)
        scores[-1] = -np.inf

    if low + width <= count or scores[:, -1].max() == -np.inf:
        return []
    overshoot = int(scores[:, -1].argmax())
    time, state, step = len(frames) + overshoot, count, int(arrivals[overshoot, -1])
    path = []
    while state:
        duration, emitted = divmod(step, 2)
        time, state = time - duration, state - emitted
        source = frames[time]
        if emitted:
            path.append((time, duration, float(source.labels[state - source.low])))
        step = int(source.arrivals[state - source.low])
    return path[::-1]
