"""Batched beam search, one token a frame at most, ranked jointly with the CTC head.

Shapes: B utterances, K hypotheses, T encoder frames, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.transducer.model import Transducer


class BeamSearch(nn.Module):
    def __init__(self, model: Transducer, beam: int, ctc_weight: float = 0.0) -> None:
        super().__init__()
        self.model = model
        self.beam = beam
        self.ctc_weight = float(ctc_weight)

    def forward(self, features: Tensor, lengths: Tensor) -> list[list[int]]:
        hidden, lengths = self.model(features, lengths)
        tokens, scores = self.search(hidden, lengths)
        if self.model.ctc is not None:  # noqa: SIM102 (TorchScript resolves this test alone)
            if self.ctc_weight > 0:
                log_probs = self.model.ctc(hidden).log_softmax(-1)
                # The floor lets the transducer decide if CTC can align none of the hypotheses.
                ctc = _ctc_scores(log_probs, lengths, tokens).clamp_min(-1e4)
                joint = (1 - self.ctc_weight) * scores + self.ctc_weight * ctc
                scores = torch.where(scores.isfinite(), joint, scores)
        winners = tokens[torch.arange(tokens.size(0)), scores.argmax(1)]
        rows: list[list[int]] = winners.tolist()
        return [row[: len(row) - row.count(0)] for row in rows]

    def search(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (B, K, T), padded with blanks, and their log-probabilities (B, K), best first."""
        encoded = self.model.to_joiner(hidden)
        batch, device = hidden.size(0), hidden.device
        lengths = lengths.to(device)[:, None, None]
        scores = torch.full((batch, self.beam), float("-inf"), device=device)
        scores[:, 0] = 0.0
        # A hypothesis is known by a hash of its tokens, and by that of all but the last.
        name = torch.ones_like(scores, dtype=torch.long)
        stem = torch.zeros_like(name)
        latest = name.new_zeros(batch, self.beam, self.model.predictor.context)
        parents: list[Tensor] = []
        choices: list[Tensor] = []

        for frame in range(hidden.size(1)):
            logits = self.model.join(encoded[:, frame, None], self.model.predictor(latest))
            steps = logits.float().log_softmax(-1).masked_fill_(lengths <= frame, float("-inf"))
            steps[:, :, :1].masked_fill_(lengths <= frame, 0.0)  # padding is a certain blank
            candidates = steps.add_(scores[:, :, None])
            _merge(candidates, name, stem, latest[:, :, -1], scores.isfinite())

            scores, flat = candidates.flatten(1).topk(self.beam)
            parent, token = flat // logits.size(2), flat % logits.size(2)
            parents.append(parent)
            choices.append(token)
            grew = token != 0
            name, stem = name.gather(1, parent), stem.gather(1, parent)
            stem = torch.where(grew, name, stem)
            name = torch.where(grew, _extend_hash(name, token), name)
            latest = latest.gather(1, parent[:, :, None].expand_as(latest))
            moved = torch.cat([latest[:, :, 1:], token[:, :, None]], 2)
            latest = torch.where(grew[:, :, None], moved, latest)
        return _trace_back(parents, choices), scores


def _extend_hash(name: Tensor, token: Tensor) -> Tensor:
    mixed = (name + token) * 6364136223846793005  # wraps around in 64 bits
    return mixed ^ (mixed >> 29)


def _merge(candidates: Tensor, name: Tensor, stem: Tensor, last: Tensor, alive: Tensor) -> None:
    """Add up the candidates (B, K, V) that spell the same tokens, in place and before pruning.

    Hypotheses are distinct, so there is one way for that to happen: one takes a blank, and
    another, which is the same but for its last token, takes that token.
    """
    extends = (stem[:, :, None] == name[:, None]) & alive[:, :, None] & alive[:, None]
    has_twin, twin = extends.max(2)
    flat = candidates.flatten(1)
    position = twin * candidates.size(2) + last
    twin_score = flat.gather(1, position).masked_fill(~has_twin, float("-inf"))
    removal = torch.zeros_like(twin_score).masked_fill(has_twin, float("-inf"))
    flat.scatter_add_(1, position, removal)
    candidates[:, :, 0] = torch.logaddexp(candidates[:, :, 0], twin_score)


def _trace_back(parents: list[Tensor], choices: list[Tensor]) -> Tensor:
    hypothesis = torch.arange(parents[0].size(1), device=parents[0].device).expand_as(parents[0])
    backwards: list[Tensor] = []
    for frame in range(len(parents) - 1, -1, -1):
        backwards.append(choices[frame].gather(1, hypothesis))
        hypothesis = parents[frame].gather(1, hypothesis)
    path = torch.stack(backwards, 2).flip(2)
    return path.gather(2, (path == 0).int().argsort(stable=True, dim=2))  # blanks to the end


def _ctc_scores(log_probs: Tensor, lengths: Tensor, tokens: Tensor) -> Tensor:
    """(B, K) the CTC log-probability of each hypothesis."""
    beam, counts = tokens.size(1), (tokens != 0).sum(2).cpu()
    losses = [
        F.ctc_loss(
            log_probs[row, :, None].float().expand(-1, beam, -1),
            tokens[row],
            lengths[row].expand(beam).contiguous(),
            counts[row],
            reduction="none",
        )
        for row in range(tokens.size(0))
    ]
    return -torch.stack(losses)
