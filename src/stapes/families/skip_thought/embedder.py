"""Sentence embeddings at inference. TorchScript compiles it."""

import torch
from torch import Tensor

from stapes.families.skip_thought.model import SkipThought
from stapes.nn.inference import SentenceEncoder
from stapes.nn.sentences import padded, sentence_scores


class Embedder(SentenceEncoder):
    """Embeds sentences, given as token ids, and scores them by their neighbours' embeddings.

    Args:
        model: The skip-thought model.
        neighbours: If false, scoring uses the neighbours of a distant sentence, as a control.
    """

    def __init__(self, model: SkipThought, neighbours: bool) -> None:
        super().__init__()
        self.model, self.neighbours, self.batch_size = model, neighbours, 64

    def exported_methods(self) -> list[str]:
        return ["embed", "score_documents"]

    def forward(self, tokens: list[int]) -> Tensor:
        return self.embed([tokens])[0]

    def embed(self, sentences: list[list[int]]) -> Tensor:
        """The sentences' embeddings, (sentences, width)."""
        vectors = [self.model.output.weight[:0]]
        for first in range(0, len(sentences), self.batch_size):
            vectors.append(self.model(self._batch(sentences, first)))
        return torch.cat(vectors)

    def score_documents(self, documents: list[list[list[int]]]) -> list[list[float]]:
        """Each sentence's log-probability, averaged over its two neighbours' predictions.

        A document's first and last sentences have one neighbour. A lone sentence is predicted from
        the embedding of an empty sentence.
        """
        return [self._score(document) for document in documents]

    def _score(self, document: list[list[int]]) -> list[float]:
        no_tokens: list[int] = []  # TorchScript needs to be told the type
        vectors, empty = self.embed(document), self.embed([no_tokens])
        earlier, later = torch.cat([empty, vectors[:-1]]), torch.cat([vectors[1:], empty])
        if not self.neighbours:
            earlier, later = earlier.roll(len(document) // 2, 0), later.roll(len(document) // 2, 0)
        later_weight = torch.full([len(document)], 0.5, device=empty.device)
        later_weight[:1], later_weight[-1:] = 1.0, 0.0
        scores: list[float] = []
        for first in range(0, len(document), self.batch_size):
            tokens, end = self._batch(document, first), first + self.batch_size
            forwards = self._log_probs(earlier[first:end], tokens, True)
            backwards = self._log_probs(later[first:end], tokens, False)
            means: list[float] = forwards.lerp(backwards, later_weight[first:end]).tolist()
            scores += means
        return scores

    def _log_probs(self, vectors: Tensor, tokens: Tensor, following: bool) -> Tensor:
        log_probs, boundary = self.model.predict(vectors, tokens, following), self.model.boundary_id
        return sentence_scores(log_probs, tokens, boundary, boundary)

    def _batch(self, sentences: list[list[int]], first: int) -> Tensor:
        tokens = padded(sentences[first : first + self.batch_size], self.model.boundary_id)
        return tokens.to(self.model.output.weight.device)
