"""Beam search with the decoder, alone or jointly with CTC, for the whole batch at once.

Shapes: B utterances, K hypotheses, V vocabulary size.
"""

import torch
from torch import Tensor, nn

from stapes.nn.decoder import Decoder
from stapes.search.ctc_prefix import CtcPrefixScorer
from stapes.search.hotwords import Hotwords
from stapes.search.hypotheses import Hypothesis, first_scores, of_parents, ranked


class AttentionBeam(nn.Module):
    """A hypothesis has at most a token for each encoder frame. Finished ones stay in the beam."""

    def __init__(
        self,
        decoder: Decoder,
        beam: int,
        hotwords: Hotwords,
        length_bonus: float = 0.0,
        ctc: nn.Module | None = None,
        ctc_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.decoder, self.beam, self.hotwords = decoder, beam, hotwords
        self.length_bonus = float(length_bonus)
        self.ctc, self.ctc_weight = ctc if ctc_weight else None, float(ctc_weight)

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        never, size, device = float("-inf"), hidden.size(0), hidden.device
        sources, visible = self.decoder.read(hidden, lengths)
        scorer: CtcPrefixScorer | None = None
        if self.ctc is not None:
            scorer = CtcPrefixScorer(self.ctc(hidden).float().log_softmax(2), lengths, self.beam)
        limits = lengths.to(device)[:, None, None]
        starts = torch.arange(size, device=device)[:, None] * self.beam

        scores = first_scores(size, self.beam, device)
        own = scores  # without CTC's part, which is no sum over steps
        tokens = torch.zeros(size, self.beam, 1, dtype=torch.long, device=device)
        matched = torch.zeros_like(tokens[:, :, 0])
        ended = ~scores.isfinite()
        past: list[Tensor] = []
        while not bool(ended.all()):
            log_probs, past = self.decoder.extend(
                tokens[:, :, -1].reshape(-1, 1), sources, visible, past
            )
            steps = log_probs.view(size, self.beam, -1) * (1 - self.ctc_weight)
            steps[:, :, 1:] += self.length_bonus
            steps[:, :, 1:].masked_fill_(limits < tokens.size(2), never)
            if self.hotwords.active:
                steps += self.hotwords(matched)
                steps[:, :, 0] -= self.hotwords.owed(matched)
            sums = own[:, :, None] + steps
            candidates = sums if scorer is None else sums + self.ctc_weight * scorer.scores()
            candidates = candidates.masked_fill(ended[:, :, None], never)
            candidates[:, :, 0] = torch.where(ended, scores, candidates[:, :, 0])

            scores, chosen = candidates.flatten(1).topk(self.beam)
            parent, token = chosen // steps.size(2), chosen % steps.size(2)
            token = token * scores.isfinite()
            own, ended = sums.flatten(1).gather(1, chosen), token == 0
            tokens = torch.cat([of_parents(tokens, parent), token[:, :, None]], 2)
            past = [seen.index_select(0, (starts + parent).flatten()) for seen in past]
            matched = self.hotwords.advance(matched.gather(1, parent), token)
            if scorer is not None:
                scorer.advance(parent, token)
        return ranked(tokens[:, :, 1:], scores)
