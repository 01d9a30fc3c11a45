"""What steers a beam search besides the model: hotwords, a language model, a bonus for length.

Its state for a beam lists tensors (B, K, ...): the hotwords' state, and with shallow fusion the
language model's, and that model's log-probabilities for the next token.

Shapes: B utterances, K hypotheses, U tokens, V vocabulary size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.language.model import LanguageModel
from stapes.nn.sentences import reversed_sentences, sentence_scores
from stapes.search.hotwords import Hotwords
from stapes.search.hypotheses import of_parents
from stapes.search.ngram import NgramModel


class Guide(nn.Module):
    def __init__(
        self,
        hotwords: Hotwords,
        length_bonus: float = 0,
        lm: LanguageModel | NgramModel | None = None,
        lm_weight: float = 0,
        fuses: bool = True,
    ) -> None:
        """Unless it `fuses`, the language model only ranks finished hypotheses."""
        super().__init__()
        self.hotwords, self.length_bonus = hotwords, float(length_bonus)
        self.lm, self.lm_weight, self.fuses = lm, float(lm_weight), fuses and lm is not None
        self.active = hotwords.active or self.fuses or bool(length_bonus)

    @classmethod
    def idle(cls, vocabulary: int) -> "Guide":
        return cls(Hotwords([], vocabulary, 0))

    def start(self, batch: int, beam: int, device: torch.device) -> list[Tensor]:
        state = [torch.zeros(batch, beam, dtype=torch.long, device=device)]
        if self.lm is not None:  # noqa: SIM102 (TorchScript resolves it alone)
            if self.fuses:
                log_probs, own = self.lm(state[0][:1, :1], self.lm.start(1))
                state += [own.repeat(batch, beam, 1), log_probs.repeat(batch, beam, 1)]
        return state

    def forward(self, state: list[Tensor]) -> Tensor:
        """(B, K, V) what each token would add to the score. Token 0 adds nothing."""
        gains = self.hotwords(state[0]) + self.length_bonus
        if self.fuses:
            gains += self.lm_weight * state[2]
        gains[:, :, 0] = 0.0
        return gains

    def ending(self, state: list[Tensor]) -> Tensor:
        """(B, K) what ending here would add."""
        owed = self.hotwords.owed(state[0])
        return self.lm_weight * state[2][:, :, 0] - owed if self.fuses else -owed

    def advance(self, state: list[Tensor], parent: Tensor, token: Tensor) -> list[Tensor]:
        if not self.active:
            return state
        state = [of_parents(part, parent) for part in state]
        state[0] = self.hotwords.advance(state[0], token)
        if self.lm is not None:
            moved = token != 0
            if self.fuses and bool(moved.any()):
                log_probs, own = self.lm(token[moved][:, None], state[1][moved])
                state[1][moved], state[2][moved] = own, log_probs[:, 0]
        return state

    def prune(
        self, candidates: Tensor, state: list[Tensor], boost: Tensor
    ) -> tuple[Tensor, Tensor, list[Tensor], Tensor]:
        """The best K of the candidates (B, K, V), once each has its boost so far.

        Returns their parents, tokens, state and boosts.
        """
        _, beam, vocabulary = candidates.shape
        if not self.active:
            chosen = candidates.flatten(1).topk(beam)[1]
            return chosen // vocabulary, chosen % vocabulary, state, boost
        boosts = (boost[:, :, None] + self.forward(state)).flatten(1)
        chosen = (candidates.flatten(1) + boosts).topk(beam)[1]
        parent, token = chosen // vocabulary, chosen % vocabulary
        return parent, token, self.advance(state, parent, token), boosts.gather(1, chosen)

    def total(self, tokens: Tensor) -> Tensor:
        """(B, K) all that finished hypotheses (B, K, U) gain."""
        gained = self.hotwords.total(tokens) + self.length_bonus * (tokens != 0).sum(2)
        return gained + self.from_lm(tokens)

    def from_lm(self, tokens: Tensor) -> Tensor:
        """The language model's part of that."""
        sentences = tokens.flatten(0, 1)
        scores = torch.zeros(sentences.size(0), device=tokens.device)
        if self.lm is not None:
            sentences = reversed_sentences(sentences) if self.lm.backward else sentences
            log_probs, _ = self.lm(F.pad(sentences, (1, 0)), self.lm.start(sentences.size(0)))
            scores = self.lm_weight * sentence_scores(log_probs, sentences)
        return scores.view(tokens.size(0), tokens.size(1))
