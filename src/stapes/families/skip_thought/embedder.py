"""Tokens to vectors, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor, nn

from stapes.families.skip_thought.model import SkipThought
from stapes.nn.sentences import padded, sentence_scores


class Embedder(nn.Module):
    def __init__(self, model: SkipThought, neighbours: bool) -> None:
        super().__init__()
        self.model, self.neighbours, self.rows = model, neighbours, 64

    def exported_methods(self) -> list[str]:
        return ["embed", "score_documents"]

    def forward(self, tokens: list[int]) -> Tensor:
        return self.embed([tokens])[0]

    def embed(self, sentences: list[list[int]]) -> Tensor:
        """(sentences, width)."""
        vectors = [self.model.output.weight[:0]]
        for first in range(0, len(sentences), self.rows):
            vectors.append(self.model(self._batch(sentences, first)))
        return torch.cat(vectors)

    def score_documents(self, documents: list[list[list[int]]]) -> list[list[float]]:
        """The mean of each sentence's log-probabilities as its two neighbours predict it.

        At a document's edges one neighbour predicts it. With none, an empty sentence does.
        """
        return [self._score(document) for document in documents]

    def _score(self, document: list[list[int]]) -> list[float]:
        vectors, edge = self.embed(document), self.embed([[0][:0]])
        earlier, later = torch.cat([edge, vectors[:-1]]), torch.cat([vectors[1:], edge])
        if not self.neighbours:
            earlier, later = earlier.roll(len(document) // 2, 0), later.roll(len(document) // 2, 0)
        share = torch.full([len(document)], 0.5, device=edge.device)  # of the later neighbour
        share[:1], share[-1:] = 1.0, 0.0
        scores: list[float] = []
        for first in range(0, len(document), self.rows):
            tokens, end = self._batch(document, first), first + self.rows
            forwards = sentence_scores(self.model.predict(earlier[first:end], tokens, True), tokens)
            backwards = sentence_scores(self.model.predict(later[first:end], tokens, False), tokens)
            means: list[float] = forwards.lerp(backwards, share[first:end]).tolist()
            scores += means
        return scores

    def _batch(self, sentences: list[list[int]], first: int) -> Tensor:
        return padded(sentences[first : first + self.rows]).to(self.model.output.weight.device)
