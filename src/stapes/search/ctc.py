"""Searching a CTC head's output.

Shapes: B utterances, K hypotheses, T encoder frames, U tokens, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.padding import valid_frames
from stapes.search.guide import Guide
from stapes.search.hypotheses import Hypothesis, Prefixes, first_scores, listed, picked, ranked


class CtcGreedy(nn.Module):
    """The likeliest token of each frame. The score is that one path's."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head  # from the encoder's output to logits

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        best, path = self.head(hidden).float().log_softmax(2).max(2)
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        scores: list[float] = (best * valid).sum(1).tolist()
        path = (path * valid * (path != F.pad(path[:, :-1], (1, 0)))).cpu()
        return [
            [Hypothesis(listed(row[row != 0]), scores[at])] for at, row in enumerate(path.unbind(0))
        ]


class CtcFollower:
    """Greedy search through a stream."""

    def __init__(self, head: nn.Module) -> None:
        self.head, self.previous = head, 0

    def __call__(self, hidden: Tensor) -> list[list[int]]:
        emitted = []
        for token in self.head(hidden).argmax(1).tolist():
            emitted.append([] if token in (0, self.previous) else [token])
            self.previous = token
        return emitted


class CtcPrefixBeam(nn.Module):
    """Prefix beam search (Hannun et al., 2014), for the whole batch at once."""

    def __init__(self, head: nn.Module, beam: int, guide: Guide) -> None:
        super().__init__()
        self.head, self.beam, self.guide = head, beam, guide

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        tokens, scores = self.search(hidden, lengths)
        return ranked(tokens, scores + self.guide.total(tokens))

    def search(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (B, K, U), and the log-probability (B, K) of the alignments that the beam kept."""
        never, size = float("-inf"), hidden.size(0)
        padding = ~valid_frames(lengths, hidden.size(1), hidden.device)
        log_probs = (
            self.head(hidden).float().log_softmax(2).masked_fill_(padding[:, :, None], never)
        )
        log_probs[:, :, 0].masked_fill_(padding, 0.0)  # a certain blank

        prefixes = Prefixes(size, self.beam, hidden.device)
        in_blank = first_scores(size, self.beam, hidden.device)  # alignments that end in a blank
        in_token = torch.full_like(in_blank, never)
        guided, boost = self.guide.start(size, self.beam, hidden.device), torch.zeros_like(in_blank)
        for frame in log_probs.unbind(1):
            either, again = torch.logaddexp(in_blank, in_token), frame.gather(1, prefixes.last)
            candidates = either[:, :, None] + frame[:, None]
            # The last token counts anew only after a blank.
            candidates.scatter_(2, prefixes.last[:, :, None], (in_blank + again)[:, :, None])
            twins = prefixes.take_twins(candidates, either.isfinite())
            stays_blank, stays_token = (
                either + frame[:, :1],
                torch.logaddexp(in_token + again, twins),
            )
            candidates[:, :, 0] = torch.logaddexp(stays_blank, stays_token)

            parent, token, guided, boost = self.guide.prune(candidates, guided, boost)
            in_blank = stays_blank.gather(1, parent).masked_fill_(token != 0, never)
            grown = picked(candidates, parent, token)
            in_token = torch.where(token != 0, grown, stays_token.gather(1, parent))
            prefixes.advance(parent, token)
        return prefixes.tokens(), torch.logaddexp(in_blank, in_token)


def ctc_scores(log_probs: Tensor, lengths: Tensor, tokens: Tensor) -> Tensor:
    """(B, K) the log-probability of each hypothesis (B, K, U), over all its alignments."""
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
