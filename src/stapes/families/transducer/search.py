"""The transducer's searches: label-looping greedy search (Bataev et al., 2024) and beam search.

Shapes: B utterances, T encoder frames, D encoder width, K hypotheses, U tokens.
"""

import math

import torch
from torch import Tensor, nn

from stapes.families.transducer.config import SymbolCaps
from stapes.families.transducer.model import Transducer
from stapes.search.ctc import ctc_scores
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import (
    Hypothesis,
    Prefixes,
    gather_candidates,
    gather_parents,
    initial_scores,
    nbest_lists,
)

# Frames that greedy search scores at once. Most give a blank, which leaves the predictor unchanged.
WINDOW = 4


class GreedySearch(nn.Module):
    """Batched greedy search, which loops over labels and not over frames."""

    def __init__(self, model: Transducer, caps: SymbolCaps, blank_penalty: float = 0) -> None:
        super().__init__()
        self.model, self.window, self.blank_penalty = model, WINDOW, float(blank_penalty)
        self.max_symbols, self.max_tokens = caps.max_symbols, caps.max_tokens

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """One unscored hypothesis for each utterance, from (B, T, D) and its lengths (B,).

        Each utterance has its own current frame. In each step it advances to its next label, or
        past the window if that holds only blanks.
        """
        encoded = self.model.to_joiner(hidden).flatten(0, 1)
        batch, device, blank = hidden.size(0), hidden.device, self.model.blank_id
        offsets = torch.arange(self.window, device=device)

        # These describe the unfinished utterances only. `frame` and `end` index `encoded`.
        active = torch.arange(batch, device=device)
        frame = active * hidden.size(1)
        end = frame + lengths.to(device)
        state = self.model.predictor.start(batch)
        emitted, emitted_at_frame = torch.zeros_like(active), torch.zeros_like(active)
        steps: list[Tensor] = []  # (2, unfinished) utterances and their tokens, or blanks

        while active.numel() > 0:
            frames = frame[:, None] + offsets
            window = encoded.index_select(0, frames.clamp_max(encoded.size(0) - 1).flatten())
            predicted = self.model.predictor(state)[:, None]
            window = window.view(-1, self.window, window.size(1))
            logits = self.model.join(window, predicted, self.blank_penalty)
            best = logits.argmax(2).masked_fill_(frames >= end[:, None], blank)
            has_label, leading_blanks = (best != blank).max(1)  # ties go to the first
            token = best.gather(1, leading_blanks[:, None])[:, 0]
            steps.append(torch.stack([active, token]))

            state = self.model.predictor.advance(state, token)
            emitted_at_frame = (
                (emitted_at_frame * (leading_blanks == 0) + 1) * has_label % self.max_symbols
            )
            frame = frame + torch.where(
                has_label, leading_blanks + (emitted_at_frame == 0), self.window
            )
            if self.max_tokens > 0:
                emitted = emitted + has_label
                frame = torch.where(emitted < self.max_tokens, frame, end)
            unfinished = (frame < end).nonzero()[:, 0]
            if unfinished.numel() < active.numel():
                active, frame, end = active[unfinished], frame[unfinished], end[unfinished]
                state, emitted = state[unfinished], emitted[unfinished]
                emitted_at_frame = emitted_at_frame[unfinished]

        history = torch.cat(steps, 1)
        emissions: list[list[int]] = history[:, history[1] != blank].T.tolist()
        empty: list[int] = []  # TorchScript needs to be told the type
        transcripts = [empty.copy() for _ in range(batch)]
        for emission in emissions:
            transcripts[emission[0]].append(emission[1])
        return [[Hypothesis(tokens, float("nan"))] for tokens in transcripts]


class StreamingGreedySearch:
    """Greedy search of one stream, which keeps its state from chunk to chunk."""

    def __init__(self, model: Transducer, caps: SymbolCaps, blank_penalty: float = 0) -> None:
        self.model, self.max_symbols, self.blank_penalty = model, caps.max_symbols, blank_penalty
        self.state, self.tokens_left = model.predictor.start(1), caps.max_tokens or math.inf

    def __call__(self, hidden: Tensor) -> list[list[int]]:
        """The tokens emitted at each frame of the next chunk of encoder output, (T, D)."""
        return [self._emit(frame) for frame in self.model.to_joiner(hidden)]

    def _emit(self, frame: Tensor) -> list[int]:
        predictor, tokens = self.model.predictor, list[int]()
        while len(tokens) < self.max_symbols and self.tokens_left > 0:
            token = self.model.join(frame, predictor(self.state), self.blank_penalty).argmax(1)
            if (best := int(token)) == self.model.blank_id:
                break
            self.state, self.tokens_left = (
                predictor.advance(self.state, token),
                self.tokens_left - 1,
            )
            tokens.append(best)
        return tokens


class BeamSearch(nn.Module):
    """Batched beam search with at most one token per frame (icefall's modified beam search).

    Args:
        model: The transducer.
        beam: The beam size.
        fusion: Adds the scores of hotwords and a language model, and the length bonus.
        ctc_weight: The CTC head's share of the score that ranks the final beam.
        blank_penalty: Subtracted from the blank's logit.
    """

    def __init__(
        self,
        model: Transducer,
        beam: int,
        fusion: FusionScorer,
        ctc_weight: float = 0.0,
        blank_penalty: float = 0,
    ) -> None:
        super().__init__()
        self.model, self.beam, self.fusion = model, beam, fusion
        self.blank_penalty = float(blank_penalty)
        self.ctc, self.ctc_weight = model.ctc if ctc_weight else None, float(ctc_weight)

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Each utterance's n-best list, from the encoder's output (B, T, D) and lengths (B,)."""
        tokens, scores = self.search(hidden, lengths)
        blank = self.model.blank_id
        if self.ctc is not None:
            # The floor lets the transducer decide if CTC can align none of the hypotheses.
            ctc = ctc_scores(self.ctc(hidden).log_softmax(-1), lengths, tokens, blank)
            ctc = ctc.clamp_min(-1e4)
            joint = (1 - self.ctc_weight) * scores + self.ctc_weight * ctc
            scores = torch.where(scores.isfinite(), joint, scores)
        return nbest_lists(tokens, scores + self.fusion.total(tokens, blank), blank)

    def search(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (B, K, U), padded with blanks, and their log-probabilities (B, K)."""
        encoded = self.model.to_joiner(hidden)
        batch, device, blank = hidden.size(0), hidden.device, self.model.blank_id
        lengths = lengths.to(device)[:, None, None]
        prefixes = Prefixes(batch, self.beam, blank, device)
        scores = initial_scores(batch, self.beam, device)
        state = self.model.predictor.start(batch * self.beam).view(batch, self.beam, -1)
        fusion_state, bonus = self.fusion.start(batch, self.beam, device), torch.zeros_like(scores)

        for frame in range(hidden.size(1)):
            predicted = self.model.predictor(state)
            logits = self.model.join(encoded[:, frame, None], predicted, self.blank_penalty)
            log_probs = logits.float().log_softmax(-1).masked_fill_(lengths <= frame, float("-inf"))
            # A padded frame is certainly a blank.
            log_probs[:, :, blank : blank + 1].masked_fill_(lengths <= frame, 0.0)
            candidates = log_probs.add_(scores[:, :, None])
            duplicates = prefixes.take_duplicates(candidates, scores.isfinite())
            candidates[:, :, blank] = torch.logaddexp(candidates[:, :, blank], duplicates)

            parent, token, fusion_state, bonus = self.fusion.prune(
                candidates, fusion_state, bonus, blank
            )
            scores = gather_candidates(candidates, parent, token)
            prefixes.advance(parent, token)
            advanced = self.model.predictor.advance(
                gather_parents(state, parent).flatten(0, 1), token.flatten()
            )
            state = advanced.view_as(state)
        return prefixes.tokens(), scores
