"""The skip-thought model (Kiros et al., 2015): one sentence encoder and two decoders.

Shapes: N sentences, U tokens, V vocabulary size. Sentences are padded with `boundary_id`.
"""

import torch
from torch import Tensor, nn

from stapes.families.skip_thought.config import ModelSettings
from stapes.nn.layers import Dropout
from stapes.nn.lstm import Blstm, Lstm
from stapes.nn.sentences import predicted_places, prepend


class SkipThought(nn.Module):
    """A BLSTM encoder, and LSTM decoders of the previous and of the next sentence."""

    def __init__(self, settings: ModelSettings, vocab_size: int, boundary_id: int) -> None:
        super().__init__()
        self.boundary_id = boundary_id  # starts, ends and pads a sentence
        inputs, width, dropout = settings.embedding, settings.width, settings.dropout
        self.embedding, self.dropout = nn.Embedding(vocab_size, inputs), Dropout(dropout)
        self.encoder = Blstm(inputs, width, dropout)
        self.before = Lstm(inputs + width, width, settings.layers, dropout, 1)
        self.after = Lstm(inputs + width, width, settings.layers, dropout, 1)
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        """Embed sentences (N, U) as the mean of the encoder's output, (N, width)."""
        valid = predicted_places(tokens, self.boundary_id)
        hidden = self.encoder(self._embed(tokens), valid.sum(1))
        return (hidden * valid[:, :, None]).sum(1) / valid.sum(1, keepdim=True)

    def predict(self, vectors: Tensor, tokens: Tensor, following: bool) -> Tensor:
        """Run one of the decoders with teacher forcing.

        Args:
            vectors: Sentence embeddings, (N, width).
            tokens: A neighbour of each of those sentences, (N, U).
            following: Whether the neighbours are the next sentences, or the previous ones.

        Returns:
            Log-probabilities, (N, U + 1, V).
        """
        embedded = self._embed(tokens)
        inputs = torch.cat([embedded, vectors[:, None].expand(-1, embedded.size(1), -1)], 2)
        hidden = self.after(inputs) if following else self.before(inputs)
        return self.output(hidden).float().log_softmax(2)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(prepend(tokens, self.boundary_id)))
