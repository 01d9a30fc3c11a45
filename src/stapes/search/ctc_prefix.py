"""CTC's probability that a transcript begins with a prefix (Watanabe et al., 2017).

The paper's recursions over time are linear, so each is one cumulative sum here, and scoring every
next token is one matrix product. Double precision keeps both accurate.

Shapes: B utterances, K hypotheses, T encoder frames, V vocabulary size.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.padding import valid_frames
from stapes.search.hypotheses import of_parents


class CtcPrefixScorer:
    def __init__(self, log_probs: Tensor, lengths: Tensor, beam: int) -> None:
        """`log_probs` is (B, T, V). Every hypothesis starts empty."""
        self.log_probs = log_probs.double().mT.contiguous()
        self.valid = valid_frames(lengths, log_probs.size(1), log_probs.device)[:, None]
        self.probs = self.log_probs.exp() * self.valid
        self.ends = lengths.to(log_probs.device)[:, None, None].expand(-1, beam, 1)
        self.last = torch.zeros_like(self.ends[:, :, 0])
        # (B, K, T + 1): the first t frames spell the hypothesis, and end in a blank or in a token.
        self.in_blank = F.pad(self.log_probs[:, :1].cumsum(2), (1, 0)).expand(-1, beam, -1)
        self.in_token = torch.full_like(self.in_blank, float("-inf"))

    def scores(self) -> Tensor:
        """(B, K, V) for each hypothesis with each token after it. Token 0 ends the transcript."""
        either = torch.logaddexp(self.in_blank, self.in_token)
        before = either[:, :, :-1].masked_fill(~self.valid, float("-inf"))
        peak = before.amax(2, keepdim=True).clamp_min(-1e30)
        scores = ((before - peak).exp() @ self.probs.mT).log() + peak
        again = self.in_blank[:, :, :-1] + of_parents(self.log_probs, self.last)
        again = again.masked_fill(~self.valid, float("-inf")).logsumexp(2, keepdim=True)
        scores.scatter_(2, self.last[:, :, None], again)  # a repeat needs a blank before it
        scores[:, :, :1] = either.gather(2, self.ends)
        return scores.float()

    def advance(self, parent: Tensor, token: Tensor) -> None:
        repeats = (token == self.last.gather(1, parent))[:, :, None]
        in_token = of_parents(self.in_token, parent).masked_fill(repeats, float("-inf"))
        before = torch.logaddexp(of_parents(self.in_blank, parent), in_token)
        self.in_token = _enter_and_stay(before, of_parents(self.log_probs, token))
        self.in_blank = _enter_and_stay(self.in_token, self.log_probs[:, :1])
        self.last = token


def _enter_and_stay(before: Tensor, steps: Tensor) -> Tensor:
    """r[t + 1] = (r[t] + before[t]) * steps[t] with r[0] = 0, in logarithms."""
    totals = steps.cumsum(2)
    entered = (before[:, :, :-1] - (totals - steps)).logcumsumexp(2)
    return F.pad(totals + entered, (1, 0), value=float("-inf"))
