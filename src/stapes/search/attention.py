"""Beam search with a decoder, alone or jointly with CTC, for the whole batch at once.

Shapes: B utterances, K hypotheses, V vocabulary size.
"""

import torch
from torch import Tensor, nn

from stapes.nn.decoders.decoder import Decoder, Source
from stapes.search.ctc_prefix import CtcPrefixScorer
from stapes.search.guide import Guide
from stapes.search.hypotheses import Hypothesis, first_scores, of_parents, ranked


class AttentionBeam(nn.Module):
    """Finished hypotheses stay in the beam."""

    def __init__(
        self,
        decoder: Decoder,
        beam: int,
        guide: Guide,
        ctc: nn.Module | None = None,
        ctc_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.decoder, self.beam, self.guide = decoder, beam, guide
        self.ctc, self.ctc_weight = ctc if ctc_weight else None, float(ctc_weight)

    def forward(
        self, hidden: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> list[list[Hypothesis]]:
        """A hypothesis has at most a token for each encoder frame."""
        scorer: CtcPrefixScorer | None = None
        if self.ctc is not None:
            scorer = CtcPrefixScorer(self.ctc(hidden).float().log_softmax(2), lengths, self.beam)
        return self.search(self.decoder.read(hidden, lengths, state), lengths, None, scorer)

    def search(
        self, source: Source, limits: Tensor, banned: Tensor | None, scorer: CtcPrefixScorer | None
    ) -> list[list[Hypothesis]]:
        """With at most `limits` (B,) tokens, none of them `banned` (B, V)."""
        never, size, device = float("-inf"), limits.size(0), source.valid.device
        limits = limits.to(device)[:, None, None]
        starts = torch.arange(size, device=device)[:, None] * self.beam

        scores = first_scores(size, self.beam, device)
        own = scores  # without CTC's part, which is no sum over steps
        tokens = torch.zeros(size, self.beam, 1, dtype=torch.long, device=device)
        guided, ended = self.guide.start(size, self.beam, device), ~scores.isfinite()
        past: list[Tensor] = []
        while not bool(ended.all()):
            log_probs, past = self.decoder.extend(tokens[:, :, -1].reshape(-1, 1), source, past)
            steps = log_probs.view(size, self.beam, -1) * (1 - self.ctc_weight)
            steps[:, :, 1:].masked_fill_(limits < tokens.size(2), never)
            if banned is not None:
                steps.masked_fill_(banned[:, None], never)
            if self.guide.active:
                steps += self.guide(guided)
                steps[:, :, 0] += self.guide.ending(guided)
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
            guided = self.guide.advance(guided, parent, token)
            if scorer is not None:
                scorer.advance(parent, token)
        tokens = tokens[:, :, 1:]
        return ranked(tokens, scores if self.guide.fuses else scores + self.guide.from_lm(tokens))
