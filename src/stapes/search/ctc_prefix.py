"""The CTC prefix score, for joint CTC/attention decoding (Watanabe et al., 2017).

It is CTC's probability that the transcript begins with a given prefix.

The paper's recursions over time are linear, so each is one cumulative sum here, and scoring every
next token is one matrix product. Double precision keeps both accurate.

Shapes: B utterances, K hypotheses in the beam, T encoder frames, V vocabulary size.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.padding import valid_frames
from stapes.search.hypotheses import gather_parents


class CtcPrefixScorer:
    """Follows the hypotheses of a label-synchronous beam search, which all start empty.

    Args:
        log_probs: The CTC head's output, (B, T, V).
        lengths: Each utterance's frames, (B,).
        beam: The beam size, K.
        blank_id: The blank's id.
        eos_id: The token that ends a transcript. It may be the blank.
    """

    def __init__(
        self, log_probs: Tensor, lengths: Tensor, beam: int, blank_id: int, eos_id: int
    ) -> None:
        self.blank_id, self.eos_id = blank_id, eos_id
        self.log_probs = log_probs.double().mT.contiguous()
        self.blanks = self.log_probs[:, blank_id : blank_id + 1]  # (B, 1, T)
        self.valid = valid_frames(lengths, log_probs.size(1), log_probs.device)[:, None]
        self.probs = self.log_probs.exp() * self.valid
        self.ends = lengths.to(log_probs.device)[:, None, None].expand(-1, beam, 1)
        self.last = torch.full_like(self.ends[:, :, 0], blank_id)
        # (B, K, T + 1): the log-probability that the first t frames spell the hypothesis, and end
        # in a blank, or in a token.
        self.in_blank = F.pad(self.blanks.cumsum(2), (1, 0)).expand(-1, beam, -1)
        self.in_token = torch.full_like(self.in_blank, float("-inf"))

    def scores(self) -> Tensor:
        """The prefix score of each hypothesis followed by each token, (B, K, V).

        At EOS it is the log-probability that the hypothesis is the whole transcript.
        """
        either = torch.logaddexp(self.in_blank, self.in_token)
        before = either[:, :, :-1].masked_fill(~self.valid, float("-inf"))
        peak = before.amax(2, keepdim=True).clamp_min(-1e30)
        scores = ((before - peak).exp() @ self.probs.mT).log() + peak
        repeat = self.in_blank[:, :, :-1] + gather_parents(self.log_probs, self.last)
        repeat = repeat.masked_fill(~self.valid, float("-inf")).logsumexp(2, keepdim=True)
        scores.scatter_(2, self.last[:, :, None], repeat)  # a repeat needs a blank before it
        if self.blank_id != self.eos_id:
            scores[:, :, self.blank_id] = float("-inf")
        scores[:, :, self.eos_id : self.eos_id + 1] = either.gather(2, self.ends)
        return scores.float()

    def advance(self, parent: Tensor, token: Tensor) -> None:
        """Move to the next beam: each `parent` (B, K) followed by its `token` (B, K)."""
        repeats = (token == self.last.gather(1, parent))[:, :, None]
        in_token = gather_parents(self.in_token, parent).masked_fill(repeats, float("-inf"))
        before = torch.logaddexp(gather_parents(self.in_blank, parent), in_token)
        self.in_token = _enter_and_stay(before, gather_parents(self.log_probs, token))
        self.in_blank = _enter_and_stay(self.in_token, self.blanks)
        self.last = token


def _enter_and_stay(before: Tensor, steps: Tensor) -> Tensor:
    """Solve r[t + 1] = (r[t] + before[t]) * steps[t] with r[0] = 0, in the log domain."""
    totals = steps.cumsum(2)
    entered = (before[:, :, :-1] - (totals - steps)).logcumsumexp(2)
    return F.pad(totals + entered, (1, 0), value=float("-inf"))
