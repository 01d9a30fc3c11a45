"""Batches of sentences: tokens (N, U), whose rows are padded at the end with `pad_id`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.nn.padding import reversed_within


def padded(sentences: list[list[int]], pad_id: int) -> Tensor:
    """Stack sentences into a batch (N, U), on the CPU."""
    rows = [torch.tensor(sentence, dtype=torch.long) for sentence in sentences]
    return padded_rows(rows, pad_id)


def padded_rows(rows: list[Tensor], pad_id: int) -> Tensor:
    """Likewise for tensors. A script with `pad_sequence` in it loads only from torch 2.5 on."""
    longest = max([row.size(0) for row in rows])
    return torch.stack(
        [F.pad(row, (0, longest - row.size(0)), value=float(pad_id)) for row in rows]
    )


def prepend(tokens: Tensor, token: int) -> Tensor:
    """Put `token` before each row, giving (N, U + 1). With BOS, that is a decoder's input."""
    return F.pad(tokens, (1, 0), value=float(token))


def append(tokens: Tensor, token: int) -> Tensor:
    """Put `token` after each row's padding, giving (N, U + 1)."""
    return F.pad(tokens, (0, 1), value=float(token))


def reversed_sentences(tokens: Tensor, pad_id: int) -> Tensor:
    """Reverse each sentence, and leave its padding at the end."""
    return reversed_within(tokens, (tokens != pad_id).sum(1))


def predicted_places(tokens: Tensor, pad_id: int) -> Tensor:
    """A mask (N, U + 1) of a decoder's outputs, true for each token and for the EOS after them."""
    return F.pad(tokens != pad_id, (1, 0), value=1.0)


def sentence_scores(log_probs: Tensor, tokens: Tensor, pad_id: int, eos_id: int) -> Tensor:
    """The log-probability (N,) of each sentence with its EOS, from a decoder's (N, U + 1, V)."""
    labels = append(tokens.masked_fill(tokens == pad_id, eos_id), eos_id)
    picked = log_probs.gather(2, labels[:, :, None])[:, :, 0]
    return (picked * predicted_places(tokens, pad_id)).sum(1)
