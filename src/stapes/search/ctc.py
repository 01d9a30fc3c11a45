"""CTC decoding: greedy search, streaming greedy search and prefix beam search.

In each search, `head` turns the encoder's output (..., D) into logits (..., V).

Shapes: B utterances, K hypotheses in the beam, T encoder frames, U tokens, D width, V vocabulary
size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.padding import valid_frames
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import (
    Hypothesis,
    Prefixes,
    gather_candidates,
    initial_scores,
    nbest_lists,
    token_list,
)


class CtcGreedy(nn.Module):
    """Greedy (best path) search: each frame's likeliest token, without the repeats and blanks."""

    def __init__(self, head: nn.Module, *, blank_id: int = 0) -> None:
        super().__init__()
        self.head, self.blank_id = head, blank_id

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Decode (B, T, D) into one hypothesis each, scored by that one path's log-probability."""
        best, path = self.head(hidden).float().log_softmax(2).max(2)
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        scores: list[float] = (best * valid).sum(1).tolist()
        is_new = path != F.pad(path[:, :-1], (1, 0), value=float(self.blank_id))
        path = torch.where(valid & is_new, path, self.blank_id).cpu()
        return [
            [Hypothesis(token_list(tokens[tokens != self.blank_id]), scores[row])]
            for row, tokens in enumerate(path.unbind(0))
        ]


class StreamingCtcSearch:
    """Greedy search through one stream, which remembers the previous frame's token."""

    def __init__(self, head: nn.Module, *, blank_id: int = 0) -> None:
        self.head, self.blank_id, self.previous = head, blank_id, blank_id

    def __call__(self, hidden: Tensor) -> list[list[int]]:
        """The tokens that each of the next frames (T, D) emits: one, or none."""
        emitted = []
        for token in self.head(hidden).argmax(1).tolist():
            emitted.append([] if token in (self.blank_id, self.previous) else [token])
            self.previous = token
        return emitted


class CtcPrefixBeam(nn.Module):
    """Prefix beam search (Hannun et al., 2014), for the whole batch at once.

    Args:
        head: From the encoder's output to logits.
        beam: The beam size, K.
        fusion: Hotwords, the language model and the length bonus.
        blank_id: The blank's id.
    """

    def __init__(
        self, head: nn.Module, beam: int, fusion: FusionScorer, *, blank_id: int = 0
    ) -> None:
        super().__init__()
        self.head, self.beam, self.fusion, self.blank_id = head, beam, fusion, blank_id

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Decode (B, T, D) into n-best lists, whose scores include what `fusion` adds."""
        tokens, scores = self.search(hidden, lengths)
        return nbest_lists(tokens, scores + self.fusion.total(tokens, self.blank_id), self.blank_id)

    def search(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Find the final beams, unsorted.

        Returns:
            The tokens (B, K, U), padded with blanks, and CTC's log-probability (B, K) of the
                alignments that the beam kept, without what `fusion` adds.
        """
        never, size, blank = float("-inf"), hidden.size(0), self.blank_id
        padding = ~valid_frames(lengths, hidden.size(1), hidden.device)
        log_probs = (
            self.head(hidden).float().log_softmax(2).masked_fill_(padding[:, :, None], never)
        )
        log_probs[:, :, blank].masked_fill_(padding, 0.0)  # a padded frame is certainly a blank

        prefixes = Prefixes(size, self.beam, blank, hidden.device)
        # The log-probability of each prefix's alignments that end in a blank, and in a token.
        in_blank = initial_scores(size, self.beam, hidden.device)
        in_token = torch.full_like(in_blank, never)
        fusion_state = self.fusion.start(size, self.beam, hidden.device)
        bonus = torch.zeros_like(in_blank)
        for frame in log_probs.unbind(1):
            either, repeat = torch.logaddexp(in_blank, in_token), frame.gather(1, prefixes.last)
            candidates = either[:, :, None] + frame[:, None]
            # The last token counts as a new one only after a blank.
            candidates.scatter_(2, prefixes.last[:, :, None], (in_blank + repeat)[:, :, None])
            duplicates = prefixes.take_duplicates(candidates, either.isfinite())
            stays_blank = either + frame[:, blank : blank + 1]
            stays_token = torch.logaddexp(in_token + repeat, duplicates)
            candidates[:, :, blank] = torch.logaddexp(stays_blank, stays_token)

            parent, token, fusion_state, bonus = self.fusion.prune(
                candidates, fusion_state, bonus, blank
            )
            grew = token != blank
            in_blank = stays_blank.gather(1, parent).masked_fill_(grew, never)
            grown = gather_candidates(candidates, parent, token)
            in_token = torch.where(grew, grown, stays_token.gather(1, parent))
            prefixes.advance(parent, token)
        return prefixes.tokens(), torch.logaddexp(in_blank, in_token)


def ctc_scores(log_probs: Tensor, lengths: Tensor, tokens: Tensor, blank_id: int) -> Tensor:
    """CTC's log-probability (B, K) of each hypothesis, over all its alignments, for rescoring.

    Args:
        log_probs: (B, T, V).
        lengths: Each utterance's frames, (B,).
        tokens: The hypotheses (B, K, U), padded with blanks.
        blank_id: The blank's id.
    """
    beam, counts = tokens.size(1), (tokens != blank_id).sum(2).cpu()
    losses = [
        F.ctc_loss(
            log_probs[row, :, None].float().expand(-1, beam, -1),
            tokens[row],
            lengths[row].expand(beam).contiguous(),
            counts[row],
            blank=blank_id,
            reduction="none",
        )
        for row in range(tokens.size(0))
    ]
    return -torch.stack(losses)
