"""What a beam search adds to the model's scores: hotwords, a language model and a length bonus.

The language model (LM) either takes part in every step (shallow fusion), or only rescores the final
n-best list.

Shapes: B utterances, K hypotheses in the beam, U tokens, V vocabulary size.
"""

import torch
from torch import Tensor, nn

from stapes.nn.language.model import LanguageModel
from stapes.nn.sentences import prepend, reversed_sentences, sentence_scores
from stapes.search.hotwords import Hotwords
from stapes.search.hypotheses import gather_parents
from stapes.search.ngram import NgramModel


class FusionScorer(nn.Module):
    """Scores the hypotheses of any beam search by everything except the model itself.

    A beam's state is a list of tensors (B, K, ...): the hotwords' state, and with shallow fusion
    also the LM's state and its log-probabilities for the next token. Where a method takes a
    `null_id`, that is the search's id for no token: its blank, or its EOS.

    Args:
        hotwords: The phrases to favour.
        length_bonus: Added for each token.
        lm: A neural or an n-gram LM over the same tokenizer. It has its own BOS and EOS.
        lm_weight: Multiplies the LM's log-probabilities.
        shallow_fusion: If false, the LM only rescores finished hypotheses.
    """

    def __init__(
        self,
        hotwords: Hotwords,
        length_bonus: float = 0,
        lm: LanguageModel | NgramModel | None = None,
        lm_weight: float = 0,
        shallow_fusion: bool = True,
    ) -> None:
        super().__init__()
        self.hotwords, self.length_bonus = hotwords, float(length_bonus)
        self.lm, self.lm_weight = lm, float(lm_weight)
        self.shallow_fusion = shallow_fusion and lm is not None
        # Whether it adds anything during the search.
        self.active = hotwords.active or self.shallow_fusion or bool(length_bonus)

    @classmethod
    def neutral(cls, vocabulary_size: int) -> "FusionScorer":
        """A scorer that adds nothing."""
        return cls(Hotwords([], vocabulary_size, 0))

    def start(self, batch: int, beam: int, device: torch.device) -> list[Tensor]:
        """The state of beams whose hypotheses are empty."""
        state = [torch.zeros(batch, beam, dtype=torch.long, device=device)]
        if self.lm is not None:  # noqa: SIM102 (TorchScript resolves it alone)
            if self.shallow_fusion:
                bos = torch.full([1, 1], self.lm.bos_id, dtype=torch.long, device=device)
                log_probs, lm_state = self.lm(bos, self.lm.start(1))
                state += [lm_state.repeat(batch, beam, 1), log_probs.repeat(batch, beam, 1)]
        return state

    def forward(self, state: list[Tensor], null_id: int) -> Tensor:
        """What each next token would add to each score, (B, K, V). `null_id` adds nothing."""
        gains = self.hotwords(state[0], null_id) + self.length_bonus
        if self.shallow_fusion:
            gains += self.lm_weight * state[2]
        gains[:, :, null_id] = 0.0
        return gains

    def final_scores(self, state: list[Tensor]) -> Tensor:
        """What ending now would add, (B, K): the LM's EOS, minus a partial hotword's bonus."""
        partial_bonus = self.hotwords.partial_bonus(state[0])
        if self.lm is not None:  # noqa: SIM102 (TorchScript resolves it alone)
            if self.shallow_fusion:
                return self.lm_weight * state[2][:, :, self.lm.eos_id] - partial_bonus
        return -partial_bonus

    def advance(
        self, state: list[Tensor], parent: Tensor, token: Tensor, null_id: int
    ) -> list[Tensor]:
        """The state of the next beam: each `parent` (B, K) followed by its `token` (B, K)."""
        if not self.active:
            return state
        state = [gather_parents(part, parent) for part in state]
        state[0] = self.hotwords.advance(state[0], token, null_id)
        if self.lm is not None:
            grew = token != null_id
            if self.shallow_fusion and bool(grew.any()):
                log_probs, lm_state = self.lm(token[grew][:, None], state[1][grew])
                state[1][grew], state[2][grew] = lm_state, log_probs[:, 0]
        return state

    def prune(
        self, candidates: Tensor, state: list[Tensor], bonus: Tensor, null_id: int
    ) -> tuple[Tensor, Tensor, list[Tensor], Tensor]:
        """Choose the next beam: the K best candidates, by the model's score plus this scorer's.

        Args:
            candidates: The model's score for each hypothesis followed by each token, (B, K, V).
            state: This scorer's state.
            bonus: What it has added to each hypothesis so far, (B, K).
            null_id: The search's id for no token.

        Returns:
            The chosen candidates' parents (B, K), tokens (B, K), state and bonus.
        """
        _, beam, size = candidates.shape
        if not self.active:
            chosen = candidates.flatten(1).topk(beam)[1]
            return chosen // size, chosen % size, state, bonus
        bonuses = (bonus[:, :, None] + self.forward(state, null_id)).flatten(1)
        chosen = (candidates.flatten(1) + bonuses).topk(beam)[1]
        parent, token = chosen // size, chosen % size
        state = self.advance(state, parent, token, null_id)
        return parent, token, state, bonuses.gather(1, chosen)

    def total(self, tokens: Tensor, null_id: int) -> Tensor:
        """All that it adds (B, K) to finished hypotheses (B, K, U), padded with `null_id`."""
        lengths = (tokens != null_id).sum(2)
        gained = self.hotwords.total(tokens, null_id) + self.length_bonus * lengths
        return gained + self.lm_scores(tokens, null_id)

    def lm_scores(self, tokens: Tensor, null_id: int) -> Tensor:
        """The LM's part of `total`: its weighted log-probability of each hypothesis, with EOS."""
        sentences = tokens.flatten(0, 1)
        scores = torch.zeros(sentences.size(0), device=tokens.device)
        if self.lm is not None:
            sentences = reversed_sentences(sentences, null_id) if self.lm.backward else sentences
            inputs = prepend(sentences, self.lm.bos_id)
            log_probs, _ = self.lm(inputs, self.lm.start(sentences.size(0)))
            scores = self.lm_weight * sentence_scores(log_probs, sentences, null_id, self.lm.eos_id)
        return scores.view(tokens.size(0), tokens.size(1))
