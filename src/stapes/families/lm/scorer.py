"""Tokens to log-probabilities, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.nn.language.model import LanguageModel


class Scorer(nn.Module):
    """A sentence's score includes its end."""

    def __init__(self, model: LanguageModel, alone: bool) -> None:
        super().__init__()
        self.model, self.alone = model, alone
        self.rows, self.window = 32, 128  # at once, which bounds the memory

    def exported_methods(self) -> list[str]:
        return ["score_documents"]

    def forward(self, tokens: list[int]) -> float:
        return self._score([[tokens]])[0][0]

    def score_documents(self, documents: list[list[list[int]]]) -> list[list[float]]:
        """Each sentence after those that come before it, in the model's direction."""
        if not self.alone:
            return self._score(documents)
        scores: list[list[float]] = []
        for document in documents:
            scores.append([own[0] for own in self._score([[tokens] for tokens in document])])
        return scores

    def _score(self, documents: list[list[list[int]]]) -> list[list[float]]:
        scores: list[list[float]] = []
        for first in range(0, len(documents), self.rows):
            texts = [self._joined(document) for document in documents[first : first + self.rows]]
            totals = self._running_totals(pad_sequence(texts, batch_first=True))
            for row, text in enumerate(texts):
                own = totals[row, (text == 0).nonzero()[:, 0]].diff()
                listed: list[float] = (own.flip(0) if self.model.backward else own).tolist()
                scores.append(listed)
        return scores

    def _running_totals(self, tokens: Tensor) -> Tensor:
        state, picked = self.model.start(tokens.size(0)), [torch.zeros(tokens.size(0), 0)]
        for start in range(0, tokens.size(1) - 1, self.window):
            piece = tokens[:, start : start + self.window + 1].to(state.device)
            log_probs, state = self.model(piece[:, :-1], state)
            picked.append(log_probs.gather(2, piece[:, 1:, None])[:, :, 0].cpu())
        return F.pad(torch.cat(picked, 1).double().cumsum(1), (1, 0))

    def _joined(self, document: list[list[int]]) -> Tensor:
        tokens = [0]
        for sentence in document:
            if 0 in sentence:
                raise ValueError("Token 0 marks a sentence's ends. Leave it out.")
            tokens += sentence
            tokens.append(0)
        return torch.tensor(tokens).flip(0) if self.model.backward else torch.tensor(tokens)
