"""Favouring given phrases during a beam search, with an Aho-Corasick automaton.

A finished hypothesis gains the weight for each token of each phrase in it. One that is part of
the way through a phrase is lent as much for the tokens so far, which keeps it in the beam.

Shapes: S states, C the tokens that occur in phrases plus one for all others, V vocabulary size.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.search.config import SearchSettings
from stapes.text.normalise import clean
from stapes.text.vocabulary import UNKNOWN, Vocabulary
from stapes.text_files import numbered_lines


class Hotwords(nn.Module):
    columns: Tensor  # (V,)
    following: Tensor  # (S, C) the next state; 0 is the start
    earned: Tensor  # (S,) for the phrases that end on entering a state
    lent: Tensor  # (S,) for the phrase that is under way

    def __init__(self, phrases: Iterable[Sequence[int]], vocabulary: int, weight: float) -> None:
        super().__init__()
        whole = set(map(tuple, phrases))
        self.active = bool(whole)
        used = sorted({token for phrase in whole for token in phrase})
        columns = np.zeros(vocabulary, np.int64)
        columns[used] = range(1, len(used) + 1)

        prefixes = {phrase[:count] for phrase in whole for count in range(len(phrase) + 1)}
        states = {
            prefix: at for at, prefix in enumerate(sorted(prefixes | {()}, key=_shortest_first))
        }
        children: list[list[tuple[int, int]]] = [[] for _ in states]
        for prefix, state in list(states.items())[1:]:
            children[states[prefix[:-1]]].append((columns[prefix[-1]], state))
        following = np.zeros((len(states), len(used) + 1), np.int32)
        fallback, earned, lent = np.zeros((3, len(states)), np.int64)
        for prefix, state in states.items():  # its fallback, the longest suffix, is done already
            following[state] = following[fallback[state]]
            earned[state] = earned[fallback[state]] + len(prefix) * (prefix in whole)
            lent[state] *= prefix not in whole
            for column, child in children[state]:
                fallback[child], following[state, column] = following[state, column], child
                lent[child] = lent[state] + 1

        for name, values in (("columns", columns), ("following", following)):
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        for name, values in (("earned", earned), ("lent", lent)):
            self.register_buffer(name, torch.from_numpy(values).float() * weight, persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """(..., V) what each token would add to the score. Token 0 adds nothing."""
        after = self.following[state].long()
        gains = self.earned[after] + self.lent[after] - self.lent[state].unsqueeze(-1)
        gains = gains.index_select(-1, self.columns)
        gains[..., 0] = 0.0
        return gains

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        return torch.where(token != 0, self.following[state, self.columns[token]].long(), state)

    def owed(self, state: Tensor) -> Tensor:
        """What a hypothesis that ends here gives back."""
        return self.lent[state]

    def total(self, tokens: Tensor) -> Tensor:
        """(...) what finished hypotheses (..., U) have gained."""
        state = torch.zeros_like(tokens[..., 0])
        gained = torch.zeros_like(state, dtype=torch.float32)
        if self.active:
            for token in tokens.unbind(-1):
                state = self.advance(state, token)
                gained += self.earned[state] * (token != 0)
        return gained


def _shortest_first(prefix: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    return len(prefix), prefix


def load_hotwords(settings: SearchSettings, vocabulary: Vocabulary) -> Hotwords:
    lines = [("decode.hotwords", phrase) for phrase in settings.hotwords]
    if settings.hotword_file:
        lines += numbered_lines(Path(settings.hotword_file).expanduser())
    phrases = []
    for place, text in lines:
        tokens = vocabulary.encode(clean(text))
        if not tokens or UNKNOWN in tokens:
            raise StapesError(
                f"{place}: the model cannot spell the hotword {text[:80]!r}. Write it as in the "
                "transcripts, in the same case, or leave it out."
            )
        phrases.append(tokens)
    return Hotwords(phrases, len(vocabulary), settings.hotword_weight)
