"""Batched beam search, one token a frame at most, ranked jointly with the CTC head.

Shapes: B utterances, K hypotheses, U tokens, V vocabulary size.
"""

import torch
from torch import Tensor, nn

from stapes.families.transducer.model import Transducer
from stapes.search.ctc import ctc_scores
from stapes.search.guide import Guide
from stapes.search.hypotheses import Hypothesis, Prefixes, first_scores, of_parents, picked, ranked


class BeamSearch(nn.Module):
    def __init__(self, model: Transducer, beam: int, guide: Guide, ctc_weight: float = 0.0) -> None:
        super().__init__()
        self.model, self.beam, self.guide = model, beam, guide
        self.ctc, self.ctc_weight = model.ctc if ctc_weight else None, float(ctc_weight)

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        tokens, scores = self.search(hidden, lengths)
        if self.ctc is not None:
            # The floor lets the transducer decide if CTC can align none of the hypotheses.
            ctc = ctc_scores(self.ctc(hidden).log_softmax(-1), lengths, tokens).clamp_min(-1e4)
            joint = (1 - self.ctc_weight) * scores + self.ctc_weight * ctc
            scores = torch.where(scores.isfinite(), joint, scores)
        return ranked(tokens, scores + self.guide.total(tokens))

    def search(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (B, K, U), padded with blanks, and their log-probabilities (B, K)."""
        encoded = self.model.to_joiner(hidden)
        batch, device = hidden.size(0), hidden.device
        lengths = lengths.to(device)[:, None, None]
        prefixes, scores = (
            Prefixes(batch, self.beam, device),
            first_scores(batch, self.beam, device),
        )
        state = self.model.predictor.start(batch * self.beam).view(batch, self.beam, -1)
        guided, boost = self.guide.start(batch, self.beam, device), torch.zeros_like(scores)

        for frame in range(hidden.size(1)):
            logits = self.model.join(encoded[:, frame, None], self.model.predictor(state))
            steps = logits.float().log_softmax(-1).masked_fill_(lengths <= frame, float("-inf"))
            steps[:, :, :1].masked_fill_(lengths <= frame, 0.0)  # padding is a certain blank
            candidates = steps.add_(scores[:, :, None])
            twins = prefixes.take_twins(candidates, scores.isfinite())
            candidates[:, :, 0] = torch.logaddexp(candidates[:, :, 0], twins)

            parent, token, guided, boost = self.guide.prune(candidates, guided, boost)
            scores = picked(candidates, parent, token)
            prefixes.advance(parent, token)
            moved = self.model.predictor.advance(
                of_parents(state, parent).flatten(0, 1), token.flatten()
            )
            state = moved.view_as(state)
        return prefixes.tokens(), scores
