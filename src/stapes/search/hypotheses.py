"""A search's results, and the beam of a search that goes frame by frame.

Shapes: B utterances, K hypotheses, T frames, U tokens, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from stapes.text.spelling import spell


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float  # a log-probability, or a weighted sum of several; NaN if the search has none


def ranked(tokens: Tensor, scores: Tensor) -> list[list[Hypothesis]]:
    """From tokens (B, K, U), padded with zeros, and scores (B, K), -inf where there is none."""
    scores, order = scores.sort(stable=True, dim=1, descending=True)
    values: list[list[float]] = scores.tolist()
    tokens = tokens.gather(1, order[:, :, None].expand_as(tokens)).cpu()
    counts: list[list[int]] = (tokens != 0).sum(2).tolist()
    found: list[list[Hypothesis]] = []
    for row, own in enumerate(values):
        found.append([Hypothesis(listed(tokens[row, 0, : counts[row][0]]), own[0])])
        for rank in range(1, len(own)):
            if own[rank] > float("-inf"):
                found[row].append(
                    Hypothesis(listed(tokens[row, rank, : counts[row][rank]]), own[rank])
                )
    return found


def listed(tokens: Tensor) -> list[int]:
    values: list[int] = tokens.tolist()  # TorchScript needs to be told the type
    return values


def first_scores(batch: int, beam: int, device: torch.device) -> Tensor:
    """(B, K) for a beam that holds only the empty hypothesis."""
    scores = torch.full((batch, beam), float("-inf"), device=device)
    scores[:, 0] = 0.0
    return scores


def of_parents(values: Tensor, parent: Tensor) -> Tensor:
    """(B, K, ...) for each hypothesis, from that of the one that it extends."""
    return values[torch.arange(parent.size(0), device=parent.device)[:, None], parent]


def picked(candidates: Tensor, parent: Tensor, token: Tensor) -> Tensor:
    """(B, K) from (B, K, V)."""
    return candidates.flatten(1).gather(1, parent * candidates.size(2) + token)


class Prefixes:
    """Distinct token sequences. At each frame, one takes a token or stays as it is (token 0)."""

    def __init__(self, batch: int, beam: int, device: torch.device) -> None:
        # A hypothesis is known by a hash of its tokens, and by that of all but the last.
        self.name = torch.ones(batch, beam, dtype=torch.long, device=device)
        self.stem = torch.zeros_like(self.name)
        self.last = torch.zeros_like(self.name)
        self.steps = [torch.stack([self.stem, self.stem])]  # each frame's parents and tokens

    def take_twins(self, candidates: Tensor, alive: Tensor) -> Tensor:
        """Remove, from (B, K, V), each extension that spells a hypothesis already in the beam.

        Returns their scores, (B, K), at the place of that hypothesis; -inf where there is none.
        """
        extends = (self.stem[:, :, None] == self.name[:, None]) & alive[:, :, None] & alive[:, None]
        has_twin, twin = extends.max(2)
        flat = candidates.flatten(1)
        position = twin * candidates.size(2) + self.last
        scores = flat.gather(1, position).masked_fill(~has_twin, float("-inf"))
        flat.scatter_add_(
            1, position, torch.zeros_like(scores).masked_fill(has_twin, float("-inf"))
        )
        return scores

    def advance(self, parent: Tensor, token: Tensor) -> None:
        self.steps.append(torch.stack([parent, token]))
        grew, name = token != 0, self.name.gather(1, parent)
        mixed = (name + token) * 6364136223846793005  # wraps around in 64 bits
        self.name = torch.where(grew, mixed ^ (mixed >> 29), name)
        self.stem = torch.where(grew, name, self.stem.gather(1, parent))
        self.last = torch.where(grew, token, self.last.gather(1, parent))

    def tokens(self) -> Tensor:
        """(B, K, U), padded with zeros."""
        hypothesis = torch.arange(self.name.size(1), device=self.name.device).expand_as(self.name)
        backwards: list[Tensor] = []
        for frame in range(len(self.steps) - 1, -1, -1):
            backwards.append(self.steps[frame][1].gather(1, hypothesis))
            hypothesis = self.steps[frame][0].gather(1, hypothesis)
        path = torch.stack(backwards, 2).flip(2)
        path = path.gather(2, (path == 0).int().argsort(stable=True, dim=2))
        return path[:, :, : max(1, int((path != 0).sum(2).max()))]


def best_texts(found: list[Hypothesis], spellings: list[str], most: int) -> list[tuple[str, float]]:
    scores: dict[str, float] = {}  # other tokens can spell the same text
    for hypothesis in found:
        if len(scores) < most:
            scores.setdefault(spell(hypothesis.tokens, spellings), hypothesis.score)
    return list(scores.items())
