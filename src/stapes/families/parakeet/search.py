"""Batched greedy and beam search for a transducer whose every step has a duration.

A step emits a token or the blank, and moves on by its duration. An utterance ends with the first
step that leaves its last frame. An RNN-T is the case in which tokens last 0 frames and blanks 1.

Shapes: B utterances, T encoder frames, D encoder width, K hypotheses, V vocabulary size,
C choices of a token for each hypothesis, L durations.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.recognition.heads import DurationHead
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import (
    Hypothesis,
    Prefixes,
    extended_hash,
    gather_parents,
    initial_scores,
    nbest_lists,
)


class GreedySearch(nn.Module):
    """Takes the best token and the best duration, as NeMo and transformers do."""

    def __init__(self, head: DurationHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """One unscored hypothesis for each utterance, from (B, T, D) and its lengths (B,)."""
        head, blank, device = self.head, self.head.predictor.blank_id, hidden.device
        encoded = head.to_joiner(hidden).flatten(0, 1)

        # These describe the unfinished utterances only. `frame` and `end` index `encoded`.
        active = torch.arange(len(hidden), device=device)
        frame = active * hidden.size(1)
        end = frame + lengths.to(device)
        state, emitted_here = head.predictor.start(len(hidden)), torch.zeros_like(active)
        steps = []  # (2, unfinished) utterances and their tokens, or blanks

        while len(active):
            logits = head.join(encoded[frame], head.predictor(state))
            token = logits[:, : head.tokens].argmax(1)
            duration = logits[:, head.tokens :].argmax(1) if head.durations else 0 * token
            steps.append(torch.stack([active, token]))
            must_move = (token == blank) | (emitted_here + 1 >= head.max_symbols)
            duration = torch.maximum(duration, must_move)
            frame, emitted_here = frame + duration, (emitted_here + 1) * (duration == 0)
            if len(left := (frame < end).nonzero()[:, 0]) < len(active):
                active, frame, end, token = active[left], frame[left], end[left], token[left]
                state, emitted_here = state[left], emitted_here[left]
            state = head.predictor.advance(state, token)

        history, transcripts = torch.cat(steps, 1), [list[int]() for _ in hidden]
        for utterance, emitted in history[:, history[1] != blank].T.tolist():
            transcripts[utterance].append(emitted)
        return [[Hypothesis(tokens, float("nan"))] for tokens in transcripts]


class BeamSearch(nn.Module):
    """Beam search in which each hypothesis carries its next frame.

    In each round, the hypotheses at their utterance's earliest frame are due, and take a step. The
    others wait. Those that then have the same tokens and the same frame are merged.

    Args:
        head: The predictor and the joiner.
        beam: The beam size.
        fusion: Adds the scores of hotwords and a language model, and the length bonus.
    """

    def __init__(self, head: DurationHead, beam: int, fusion: FusionScorer) -> None:
        super().__init__()
        self.head, self.beam, self.fusion = head, beam, fusion
        self.blank_id = head.predictor.blank_id

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Each utterance's n-best list, from the encoder's output (B, T, D) and lengths (B,)."""
        head, blank, batch, device = self.head, self.blank_id, len(hidden), hidden.device
        encoded, end = head.to_joiner(hidden), lengths.to(device)[:, None]
        prefixes = Prefixes(batch, self.beam, blank, device)
        scores = initial_scores(batch, self.beam, device)
        frames = torch.zeros_like(scores, dtype=torch.long)
        state = head.predictor.start(batch * self.beam).view(batch, self.beam, -1)
        fusion_state, bonus = self.fusion.start(batch, self.beam, device), torch.zeros_like(scores)
        now, rounds_here = torch.zeros_like(end), torch.zeros_like(end)

        while (due := (frames == now) & (frames < end) & scores.isfinite()).any():
            tokens, log_probs, gains = self._steps(encoded, frames, state, fusion_state, due)
            durations = torch.arange(log_probs.size(3), device=device)
            # Every due hypothesis has emitted one token in each of the rounds at this frame.
            durations = torch.maximum(durations, rounds_here + 1 >= head.max_symbols)
            landings = frames[:, :, None] + due[:, :, None] * durations[:, None]
            landings = torch.minimum(landings, end[:, :, None])[:, :, None].expand_as(log_probs)
            hashes = prefixes.hash[:, :, None]
            hashes = torch.where(tokens == blank, hashes, extended_hash(hashes, tokens))
            candidates = _merged(
                (scores[:, :, None, None] + log_probs).flatten(1),
                extended_hash(hashes[..., None], landings).flatten(1),
            )

            bonuses = bonus[:, :, None] + gains
            ranking = candidates.view_as(log_probs) + bonuses[..., None]
            chosen = ranking.flatten(1).topk(self.beam)[1]
            choice = chosen // log_probs.size(3)
            parent, token = choice // tokens.size(2), tokens.flatten(1).gather(1, choice)
            scores, frames = candidates.gather(1, chosen), landings.flatten(1).gather(1, chosen)
            bonus = bonuses.flatten(1).gather(1, choice)
            token = token.masked_fill(~scores.isfinite(), blank)
            prefixes.advance(parent, token)
            fusion_state = self.fusion.advance(fusion_state, parent, token, blank)
            parents = gather_parents(state, parent).flatten(0, 1)
            state = head.predictor.advance(parents, token.flatten()).view_as(state)

            earliest = torch.where(scores.isfinite(), frames, end).amin(1, keepdim=True)
            now, rounds_here = earliest, (rounds_here + 1) * (earliest == now)

        tokens = prefixes.tokens()
        return nbest_lists(tokens, scores + self.fusion.total(tokens, blank), blank)

    def _steps(
        self, encoded: Tensor, frames: Tensor, state: Tensor, fusion: list[Tensor], due: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The steps that each hypothesis may take: the blank, and then its best few tokens.

        One that is not due has a single step, a certain blank.

        Returns:
            The tokens (B, K, C); their log-probabilities with each duration (B, K, C, L); and what
                the fusion scorer adds for each (B, K, C).
        """
        blank, rows = self.blank_id, due.nonzero(as_tuple=True)
        predicted = self.head.predictor(state[rows])
        of_tokens, of_durations = self.head.log_probs(encoded[rows[0], frames[rows]], predicted)
        all_gains = torch.zeros_like(of_tokens)
        if self.fusion.active:
            all_gains = self.fusion([part[rows][None] for part in fusion], blank)[0]
        ranking = of_tokens + all_gains
        ranking[:, blank] = torch.inf  # so it comes first
        best = ranking.topk(min(self.beam + 1, self.head.tokens))[1]
        is_label = F.pad(torch.ones_like(best[0, 1:]), (1, 0))

        tokens = best.new_full((*due.shape, best.size(1)), blank).index_put_(rows, best)
        gains = all_gains.new_zeros(tokens.shape).index_put_(rows, all_gains.gather(1, best))
        log_probs = of_tokens.new_full((*tokens.shape, of_durations.size(2)), -torch.inf)
        log_probs[:, :, 0, 0] = 0
        log_probs[rows] = of_tokens.gather(1, best)[:, :, None] + of_durations[:, is_label]
        return tokens, log_probs, gains


def _merged(scores: Tensor, keys: Tensor) -> Tensor:
    """Sum the log-probabilities (B, N) that have the same key. One gets the sum, the rest -inf."""
    keys, order = keys.sort(dim=1, stable=True)
    group = F.pad(keys[:, 1:] != keys[:, :-1], (1, 0)).cumsum(1)
    group = torch.empty_like(group).scatter_(1, order, group)
    best = torch.full_like(scores, -1e30).scatter_reduce_(1, group, scores, "amax")
    sums = torch.zeros_like(scores).scatter_add_(1, group, (scores - best.gather(1, group)).exp())
    # The sum goes to the group's first candidate that is possible, whose parent is thus alive.
    places = torch.arange(scores.size(1), device=scores.device).expand_as(group)
    possible = places.masked_fill(~scores.isfinite(), scores.size(1))
    first = torch.full_like(group, scores.size(1)).scatter_reduce_(1, group, possible, "amin")
    totals = (best + sums.log()).gather(1, group)
    return totals.masked_fill(first.gather(1, group) != places, -torch.inf)
