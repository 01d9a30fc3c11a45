"""Batches of sentences (N, U), padded with zeros. Token 0 also starts and ends a sentence."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.nn.padding import reversed_within


def padded(sentences: list[list[int]]) -> Tensor:
    rows = [torch.tensor(sentence, dtype=torch.long) for sentence in sentences]
    return pad_sequence(rows, batch_first=True)


def reversed_sentences(tokens: Tensor) -> Tensor:
    return reversed_within(tokens, (tokens != 0).sum(1))


def predicted_places(tokens: Tensor) -> Tensor:
    """(N, U + 1), true for each token and for the end."""
    return F.pad(tokens, (1, 0), value=1.0) != 0


def sentence_scores(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """(N,) the log-probability of each sentence, its end included."""
    picked = log_probs.gather(2, F.pad(tokens, (0, 1))[:, :, None])[:, :, 0]
    return (picked * predicted_places(tokens)).sum(1)
