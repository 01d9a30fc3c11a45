"""A search's results, and the bookkeeping of a batched beam search.

Shapes: B utterances, K hypotheses in the beam, U tokens, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from stapes.text.spelling import spell


class Hypothesis(NamedTuple):
    """One entry of an n-best list."""

    tokens: list[int]  # without blanks, BOS or EOS
    score: float  # a log-probability, or a weighted sum of several; NaN if the search has none


def nbest_lists(tokens: Tensor, scores: Tensor, null_id: int) -> list[list[Hypothesis]]:
    """Sort each utterance's beam into an n-best list, which has at least one hypothesis.

    Args:
        tokens: (B, K, U), padded with `null_id`.
        scores: (B, K), with -inf at the places of the beam that are empty.
        null_id: The search's id for no token.
    """
    scores, order = scores.sort(stable=True, dim=1, descending=True)
    score_rows: list[list[float]] = scores.tolist()
    tokens = tokens.gather(1, order[:, :, None].expand_as(tokens)).cpu()
    counts: list[list[int]] = (tokens != null_id).sum(2).tolist()
    lists: list[list[Hypothesis]] = []
    for row, row_scores in enumerate(score_rows):
        nbest: list[Hypothesis] = []
        for rank, score in enumerate(row_scores):
            if rank == 0 or score > float("-inf"):
                nbest.append(Hypothesis(token_list(tokens[row, rank, : counts[row][rank]]), score))
        lists.append(nbest)
    return lists


def token_list(tokens: Tensor) -> list[int]:
    """`tokens.tolist()` for a 1-D tensor. TorchScript needs to be told the type."""
    values: list[int] = tokens.tolist()
    return values


def initial_scores(batch: int, beam: int, device: torch.device) -> Tensor:
    """The scores (B, K) of beams that hold only the empty hypothesis."""
    scores = torch.full((batch, beam), float("-inf"), device=device)
    scores[:, 0] = 0.0
    return scores


def gather_parents(values: Tensor, parent: Tensor) -> Tensor:
    """Reorder values (B, K, ...) so that each new hypothesis has those of its `parent` (B, K)."""
    return values[torch.arange(parent.size(0), device=parent.device)[:, None], parent]


def gather_candidates(candidates: Tensor, parent: Tensor, token: Tensor) -> Tensor:
    """The scores (B, K) of the chosen parents and tokens, from all the candidates' (B, K, V)."""
    return candidates.flatten(1).gather(1, parent * candidates.size(2) + token)


def extended_hash(hashes: Tensor, values: Tensor) -> Tensor:
    """The hashes of sequences of integers, after one more value each."""
    mixed = (hashes + values) * 6364136223846793005  # wraps around in 64 bits
    return mixed ^ (mixed >> 29)


class Prefixes:
    """The token sequences in the beams of a frame-synchronous search, for CTC or a transducer.

    At each frame a hypothesis takes a token, or takes the blank and stays as it is. Sequences are
    compared by their hashes, so that equal ones can be merged without leaving the device.
    """

    def __init__(self, batch: int, beam: int, blank_id: int, device: torch.device) -> None:
        self.blank_id = blank_id
        self.hash = torch.ones(batch, beam, dtype=torch.long, device=device)
        self.stem_hash = torch.zeros_like(self.hash)  # of all its tokens but the last
        self.last = torch.full_like(self.hash, blank_id)  # its last token, or the blank if empty
        # The back-pointers: each frame's parents and tokens.
        self.steps = [torch.stack([torch.zeros_like(self.last), self.last])]

    def take_duplicates(self, candidates: Tensor, alive: Tensor) -> Tensor:
        """Remove each candidate that has the same tokens as a hypothesis already in the beam.

        Args:
            candidates: The score of each hypothesis followed by each token, (B, K, V). The
                duplicates are set to -inf in place.
            alive: True for the places of the beam that hold a hypothesis, (B, K).

        Returns:
            For each hypothesis, its duplicate's score, or -inf if it has none, (B, K).
        """
        extends = self.stem_hash[:, :, None] == self.hash[:, None]
        has_duplicate, stem = (extends & alive[:, :, None] & alive[:, None]).max(2)
        flat = candidates.flatten(1)
        position = stem * candidates.size(2) + self.last
        scores = flat.gather(1, position).masked_fill(~has_duplicate, float("-inf"))
        flat.scatter_add_(
            1, position, torch.zeros_like(scores).masked_fill(has_duplicate, float("-inf"))
        )
        return scores

    def advance(self, parent: Tensor, token: Tensor) -> None:
        """Move to the next frame's beam: each `parent` (B, K) followed by its `token` (B, K)."""
        self.steps.append(torch.stack([parent, token]))
        grew, parent_hash = token != self.blank_id, self.hash.gather(1, parent)
        self.hash = torch.where(grew, extended_hash(parent_hash, token), parent_hash)
        self.stem_hash = torch.where(grew, parent_hash, self.stem_hash.gather(1, parent))
        self.last = torch.where(grew, token, self.last.gather(1, parent))

    def tokens(self) -> Tensor:
        """Trace back each hypothesis's tokens, (B, K, U), padded with blanks."""
        hypothesis = torch.arange(self.hash.size(1), device=self.hash.device).expand_as(self.hash)
        backwards: list[Tensor] = []
        for frame in range(len(self.steps) - 1, -1, -1):
            backwards.append(self.steps[frame][1].gather(1, hypothesis))
            hypothesis = self.steps[frame][0].gather(1, hypothesis)
        path = torch.stack(backwards, 2).flip(2)
        path = path.gather(2, (path == self.blank_id).int().argsort(stable=True, dim=2))
        return path[:, :, : max(1, int((path != self.blank_id).sum(2).max()))]


def best_texts(nbest: list[Hypothesis], spellings: list[str], most: int) -> list[tuple[str, float]]:
    """Up to `most` different texts of an n-best list, each with its best score."""
    scores: dict[str, float] = {}  # different tokens can spell the same text
    for hypothesis in nbest:
        if len(scores) < most:
            scores.setdefault(spell(hypothesis.tokens, spellings), hypothesis.score)
    return list(scores.items())
