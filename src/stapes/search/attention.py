"""Batched beam search with an attention decoder, alone or jointly with CTC.

Shapes: B utterances, K hypotheses in the beam, T encoder frames, D width, V vocabulary size.
"""

import torch
from torch import Tensor, nn

from stapes.nn.decoders.decoder import Decoder, Source
from stapes.search.config import EndingSettings
from stapes.search.ctc_prefix import CtcPrefixScorer
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import Hypothesis, gather_parents, initial_scores, nbest_lists
from stapes.text.tokenizer import Tokenizer


class AttentionBeam(nn.Module):
    """Label-synchronous beam search. Finished hypotheses stay in the beam until all have ended.

    Args:
        decoder: Scores each next token.
        tokenizer: A hypothesis starts from its BOS and ends with its EOS. The search never emits
            its blank, padding or BOS as a token.
        beam: The beam size, K.
        fusion: Hotwords, the language model and the length bonus.
        ctc: For joint CTC/attention decoding, the CTC head.
        ctc_weight: CTC's share of the score. The decoder has the rest.
        ending: Any length normalisation and threshold for EOS.
    """

    def __init__(
        self,
        decoder: Decoder,
        tokenizer: Tokenizer,
        beam: int,
        fusion: FusionScorer,
        ctc: nn.Module | None = None,
        ctc_weight: float = 0.0,
        ending: EndingSettings | None = None,
    ) -> None:
        super().__init__()
        ending = ending or EndingSettings()
        self.length_norm, self.eos_threshold = ending.length_norm, float(ending.eos_threshold)
        self.decoder, self.beam, self.fusion = decoder, beam, fusion
        self.ctc, self.ctc_weight = ctc if ctc_weight else None, float(ctc_weight)
        self.blank_id, self.pad_id = tokenizer.blank_id, tokenizer.pad_id
        self.bos_id, self.eos_id = tokenizer.bos_id, tokenizer.eos_id

    def forward(
        self, hidden: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> list[list[Hypothesis]]:
        """Decode an encoder's output, with at most one token for each of its frames.

        Args:
            hidden: (B, T, D).
            lengths: (B,).
            state: The decoder's memory of each conversation's earlier utterances, if it has one.
        """
        scorer: CtcPrefixScorer | None = None
        if self.ctc is not None:
            log_probs = self.ctc(hidden).float().log_softmax(2)
            scorer = CtcPrefixScorer(log_probs, lengths, self.beam, self.blank_id, self.eos_id)
        return self.search(self.decoder.read(hidden, lengths, state), lengths, None, scorer)

    def search(
        self, source: Source, limits: Tensor, banned: Tensor | None, scorer: CtcPrefixScorer | None
    ) -> list[list[Hypothesis]]:
        """Return each utterance's n-best list.

        Args:
            source: What the decoder attends to.
            limits: The most tokens that each utterance's hypotheses may have, (B,).
            banned: True for the tokens that they may not have, (B, V).
            scorer: For joint decoding, CTC's prefix scorer.
        """
        never, size, device = float("-inf"), limits.size(0), source.valid.device
        limits, eos = limits.to(device)[:, None, None], self.eos_id
        starts = torch.arange(size, device=device)[:, None] * self.beam

        scores = initial_scores(size, self.beam, device)
        without_ctc = scores  # CTC's prefix score is not a sum over the steps, so it is kept apart
        tokens = torch.full([size, self.beam, 1], self.bos_id, dtype=torch.long, device=device)
        all_eos = torch.full([size, self.beam], eos, dtype=torch.long, device=device)
        fusion_state, ended = self.fusion.start(size, self.beam, device), ~scores.isfinite()
        past: list[Tensor] = []
        counts = torch.zeros_like(scores)  # each hypothesis's tokens, with its EOS
        while not bool(ended.all()):
            log_probs, past = self.decoder.extend(tokens[:, :, -1].reshape(-1, 1), source, past)
            steps = log_probs.view(size, self.beam, -1) * (1 - self.ctc_weight)
            self._forbid(steps, limits < tokens.size(2))
            if banned is not None:
                steps.masked_fill_(banned[:, None], never)
            if self.eos_threshold > 0:
                self._forbid_unlikely_end(steps)
            if self.fusion.active:
                steps += self.fusion(fusion_state, eos)
                steps[:, :, eos] += self.fusion.final_scores(fusion_state)
            sums = without_ctc[:, :, None] + steps
            candidates = sums if scorer is None else sums + self.ctc_weight * scorer.scores()
            candidates = candidates.masked_fill(ended[:, :, None], never)
            candidates[:, :, eos] = torch.where(ended, scores, candidates[:, :, eos])

            counts = counts + (~ended).float()
            ranked = (
                candidates / counts.clamp_min(1)[:, :, None] if self.length_norm else candidates
            )
            chosen = ranked.flatten(1).topk(self.beam)[1]
            scores = candidates.flatten(1).gather(1, chosen)
            parent, token = chosen // steps.size(2), chosen % steps.size(2)
            token = torch.where(scores.isfinite(), token, all_eos)
            counts = counts.gather(1, parent)
            without_ctc, ended = sums.flatten(1).gather(1, chosen), token == eos
            tokens = torch.cat([gather_parents(tokens, parent), token[:, :, None]], 2)
            past = [cache.index_select(0, (starts + parent).flatten()) for cache in past]
            fusion_state = self.fusion.advance(fusion_state, parent, token, eos)
            if scorer is not None:
                scorer.advance(parent, token)
        tokens = tokens[:, :, 1:]  # without BOS
        if not self.fusion.shallow_fusion:
            scores = scores + self.fusion.lm_scores(tokens, eos)
        return nbest_lists(
            tokens, scores / counts.clamp_min(1) if self.length_norm else scores, eos
        )

    def _forbid_unlikely_end(self, steps: Tensor) -> None:
        """Apply `eos_threshold` to the decoder's scores (B, K, V). EOS stays if it is alone."""
        ends = steps[:, :, self.eos_id].clone()
        steps[:, :, self.eos_id] = float("-inf")
        is_unlikely = ends <= self.eos_threshold * steps.amax(2)
        steps[:, :, self.eos_id] = ends.masked_fill(is_unlikely, float("-inf"))

    def _forbid(self, steps: Tensor, at_limit: Tensor) -> None:
        """Of the scores (B, K, V), keep no special token's but EOS, and only that `at_limit`."""
        never, eos = float("-inf"), self.eos_id
        steps[:, :, eos + 1 :].masked_fill_(at_limit, never)
        if eos > 0:
            steps[:, :, :eos].masked_fill_(at_limit, never)
        for special in [self.blank_id, self.pad_id, self.bos_id]:
            if special != eos:
                steps[:, :, special] = never
