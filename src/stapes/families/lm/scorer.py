"""Scoring text with a language model. TorchScript compiles it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.inference import TextScorer
from stapes.nn.language.model import LanguageModel
from stapes.nn.sentences import padded_rows


class Scorer(TextScorer):
    """Gives each sentence's log-probability, which includes that of its EOS.

    Args:
        model: The language model.
        alone: Score each sentence without the context of its document.
    """

    def __init__(self, model: LanguageModel, alone: bool) -> None:
        super().__init__()
        self.model, self.alone, self.eos_id = model, alone, model.eos_id
        self.batch_size, self.window = 32, 128  # documents and tokens at once, to bound the memory

    def exported_methods(self) -> list[str]:
        return ["score_documents"]

    def forward(self, tokens: list[int]) -> float:
        return self._score([[tokens]])[0][0]

    def score_documents(self, documents: list[list[list[int]]]) -> list[list[float]]:
        """The log-probability of each sentence of each document, given as token ids.

        A sentence's context is the sentences before it, or for a backward model those after it.
        """
        if not self.alone:
            return self._score(documents)
        scores: list[list[float]] = []
        for document in documents:
            scores.append([single[0] for single in self._score([[tokens] for tokens in document])])
        return scores

    def _score(self, documents: list[list[list[int]]]) -> list[list[float]]:
        scores: list[list[float]] = []
        for first in range(0, len(documents), self.batch_size):
            texts = [
                self._joined(document) for document in documents[first : first + self.batch_size]
            ]
            tokens = padded_rows(texts, self.eos_id)
            totals = self._running_totals(tokens)
            for row, text in enumerate(texts):
                by_sentence = totals[row, (text == self.eos_id).nonzero()[:, 0]].diff()
                document_scores: list[float] = (
                    by_sentence.flip(0) if self.model.backward else by_sentence
                ).tolist()
                scores.append(document_scores)
        return scores

    def _running_totals(self, tokens: Tensor) -> Tensor:
        """The cumulative log-probability (B, L) at each of the tokens (B, L). The first is 0."""
        state, token_scores = self.model.start(tokens.size(0)), [torch.zeros(tokens.size(0), 0)]
        for start in range(0, tokens.size(1) - 1, self.window):
            piece = tokens[:, start : start + self.window + 1].to(state.device)
            log_probs, state = self.model(piece[:, :-1], state)
            token_scores.append(log_probs.gather(2, piece[:, 1:, None])[:, :, 0].cpu())
        return F.pad(torch.cat(token_scores, 1).double().cumsum(1), (1, 0))

    def _joined(self, document: list[list[int]]) -> Tensor:
        """A document as one sequence, with BOS and each EOS, in the model's direction."""
        tokens = [self.model.bos_id]
        for sentence in document:
            if self.eos_id in sentence:
                raise ValueError(f"Token {self.eos_id} marks a sentence's ends. Leave it out.")
            tokens += sentence
            tokens.append(self.eos_id)
        return torch.tensor(tokens).flip(0) if self.model.backward else torch.tensor(tokens)
