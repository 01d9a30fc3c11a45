"""One sentence encoder and two decoders. Sentences are (N, U), padded with zeros."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.skip_thought.config import ModelSettings
from stapes.nn.dropout import Dropout
from stapes.nn.lstm import Blstm, Lstm
from stapes.nn.sentences import predicted_places


class SkipThought(nn.Module):
    def __init__(self, settings: ModelSettings, vocabulary: int) -> None:
        super().__init__()
        inputs, width, dropout = settings.embedding, settings.width, settings.dropout
        self.embedding, self.dropout = nn.Embedding(vocabulary, inputs), Dropout(dropout)
        self.encoder = Blstm(inputs, width, dropout)
        self.before = Lstm(inputs + width, width, settings.layers, dropout, 1)
        self.after = Lstm(inputs + width, width, settings.layers, dropout, 1)
        self.output = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        """The vectors (N, width): the mean of the encoder's output."""
        real = predicted_places(tokens)
        hidden = self.encoder(self._embed(tokens), real.sum(1))
        return (hidden * real[:, :, None]).sum(1) / real.sum(1, keepdim=True)

    def predict(self, vectors: Tensor, tokens: Tensor, following: bool) -> Tensor:
        """Log-probabilities (N, U + 1, V) for the sentences that follow, or that come before."""
        embedded = self._embed(tokens)
        inputs = torch.cat([embedded, vectors[:, None].expand(-1, embedded.size(1), -1)], 2)
        hidden = self.after(inputs) if following else self.before(inputs)
        return self.output(hidden).float().log_softmax(2)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(F.pad(tokens, (1, 0))))
