"""A back-off n-gram model as tensors, for looking up many words at once."""

import math

import torch
from torch import Tensor, nn

from stapes.search.arpa import START, Ngrams
from stapes.text.normalise import UNKNOWN_WORD

UNLISTED = -10 * math.log(10)  # the log-probability of <unk>, where the file gives none


def hold(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor, persistent=False)


def find(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each is among the sorted keys, and whether it is."""
    places = torch.searchsorted(keys, wanted).clamp_max(keys.size(0) - 1)
    return places, keys[places] == wanted


class Trie(nn.Module):
    """A node for each n-gram, after node 0 for the empty history. A word is its 1-gram's node."""

    keys: Tensor  # sorted: the history's node * stride + the word
    nodes: Tensor  # for each key
    log_probs: Tensor  # for each node
    backoffs: Tensor
    shorter: Tensor  # its longest suffix that is a node

    def __init__(self, ngrams: Ngrams) -> None:
        super().__init__()
        ngrams = {(START,): (UNLISTED, 0.0), (UNKNOWN_WORD,): (UNLISTED, 0.0), **ngrams}
        for ngram in list(ngrams):  # pruning may have removed the history of an n-gram
            while (ngram := ngram[:-1]) and ngram not in ngrams:
                ngrams[ngram] = _backed_off(ngrams, ngram), 0.0
        node = {ngram: at for at, ngram in enumerate([(), *sorted(ngrams, key=len)])}
        self.words = {ngram[0]: at for ngram, at in node.items() if len(ngram) == 1}
        self.order, self.stride = max(map(len, node)), len(self.words) + 1
        listed = list(node)[1:]
        keys, order = torch.tensor(
            [node[n[:-1]] * self.stride + node[n[-1:]] for n in listed]
        ).sort()
        log_probs, backoffs = torch.tensor([(0.0, 0.0), *map(ngrams.get, listed)]).T.contiguous()
        shorter = [
            next(node[n[at:]] for at in range(1, len(n) + 1) if n[at:] in node) for n in listed
        ]
        hold(self, keys=keys, nodes=order + 1, log_probs=log_probs, backoffs=backoffs)
        hold(self, shorter=torch.tensor([0, *shorter]))

    def forward(self, history: Tensor, word: Tensor) -> tuple[Tensor, Tensor]:
        """The word's log-probability after the history, and the new history. They broadcast."""
        after = torch.zeros_like(history + word)
        score = torch.zeros_like(after, dtype=torch.float32)
        for _ in range(self.order + 1):
            places, found = find(self.keys, history * self.stride + word)
            after = torch.where(found & (after == 0), self.nodes[places], after)
            score += self.backoffs[history] * (after == 0)
            history = self.shorter[history]
        return score + self.log_probs[after], after


def _backed_off(ngrams: Ngrams, ngram: tuple[str, ...]) -> float:
    if ngram in ngrams:
        return ngrams[ngram][0]
    return ngrams.get(ngram[:-1], (0, 0))[1] + _backed_off(ngrams, ngram[1:])
