"""A back-off n-gram language model as a trie of tensors, for looking up many words at once."""

import math

import torch
from torch import Tensor, nn

from stapes.search.arpa import START, Ngrams
from stapes.text.normalise import UNKNOWN_WORD

UNLISTED = -10 * math.log(10)  # the log-probability of <unk>, where the file gives none


def register_buffers(module: nn.Module, **tensors: Tensor) -> None:
    """Attach tensors to a module, to move with it between devices but stay out of its weights."""
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor, persistent=False)


def find_sorted(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Binary search: each wanted value's index in the sorted keys, and whether it is there."""
    places = torch.searchsorted(keys, wanted).clamp_max(keys.size(0) - 1)
    return places, keys[places] == wanted


class Trie(nn.Module):
    """The trie has node 0 for the empty history, and then a node for each n-gram.

    Attributes:
        words: Each word's id, which is the node of its 1-gram.
    """

    keys: Tensor  # sorted: the history's node * stride + the word
    nodes: Tensor  # the node that each key leads to
    log_probs: Tensor  # of each node's n-gram
    backoffs: Tensor  # each node's back-off weight
    shorter: Tensor  # each node's longest proper suffix that is also a node

    def __init__(self, ngrams: Ngrams) -> None:
        super().__init__()
        ngrams = {(START,): (UNLISTED, 0.0), (UNKNOWN_WORD,): (UNLISTED, 0.0), **ngrams}
        for ngram in list(ngrams):  # pruning may have removed the history of an n-gram
            while (ngram := ngram[:-1]) and ngram not in ngrams:
                ngrams[ngram] = _backed_off(ngrams, ngram), 0.0
        node = {ngram: index for index, ngram in enumerate([(), *sorted(ngrams, key=len)])}
        self.words = {ngram[0]: index for ngram, index in node.items() if len(ngram) == 1}
        self.order, self.stride = max(map(len, node)), len(self.words) + 1
        listed = list(node)[1:]
        keys, order = torch.tensor(
            [node[n[:-1]] * self.stride + node[n[-1:]] for n in listed]
        ).sort()
        log_probs, backoffs = torch.tensor([(0.0, 0.0), *map(ngrams.get, listed)]).T.contiguous()
        shorter = [
            next(node[n[cut:]] for cut in range(1, len(n) + 1) if n[cut:] in node) for n in listed
        ]
        register_buffers(self, keys=keys, nodes=order + 1, log_probs=log_probs, backoffs=backoffs)
        register_buffers(self, shorter=torch.tensor([0, *shorter]))

    def forward(self, history: Tensor, word: Tensor) -> tuple[Tensor, Tensor]:
        """Score words after histories. Both are tensors of nodes, which are broadcast together.

        Returns:
            Each word's log-probability, with back-off, and the history that includes the word.
        """
        after = torch.zeros_like(history + word)
        score = torch.zeros_like(after, dtype=torch.float32)
        for _ in range(self.order + 1):
            places, exists = find_sorted(self.keys, history * self.stride + word)
            after = torch.where(exists & (after == 0), self.nodes[places], after)
            score += self.backoffs[history] * (after == 0)
            history = self.shorter[history]
        return score + self.log_probs[after], after


def _backed_off(ngrams: Ngrams, ngram: tuple[str, ...]) -> float:
    if ngram in ngrams:
        return ngrams[ngram][0]
    return ngrams.get(ngram[:-1], (0, 0))[1] + _backed_off(ngrams, ngram[1:])
