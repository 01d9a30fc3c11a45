"""Hotwords (contextual biasing): favouring listed phrases in a beam search.

A hypothesis earns a bonus for each token of each phrase that it contains. A partial match earns the
same bonus per token, which keeps it in the beam, and which is taken back if the match fails. An
Aho-Corasick automaton follows the matches.

Shapes: S automaton states, C the tokens that occur in phrases plus one for all others, U tokens,
V vocabulary size.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.io.text_files import numbered_lines
from stapes.search.config import SearchSettings
from stapes.text.normalise import clean
from stapes.text.tokenizer import Tokenizer


class Hotwords(nn.Module):
    """The automaton, as tensors. Every hypothesis starts in state 0.

    Where a method takes a `null_id`, that is the search's id for no token, which changes no state.

    Args:
        phrases: The tokens of each hotword.
        vocabulary_size: V.
        weight: The bonus for each token.
    """

    columns: Tensor  # (V,) each token's column in `transitions`
    transitions: Tensor  # (S, C) the next state
    completed: Tensor  # (S,) the bonus for the phrases that end on entering a state
    partial: Tensor  # (S,) the bonus for the phrase that is matched in part

    def __init__(
        self, phrases: Iterable[Sequence[int]], vocabulary_size: int, weight: float
    ) -> None:
        super().__init__()
        whole = set(map(tuple, phrases))
        self.active = bool(whole)
        used = sorted({token for phrase in whole for token in phrase})
        columns = np.zeros(vocabulary_size, np.int64)
        columns[used] = range(1, len(used) + 1)

        prefixes = {phrase[:count] for phrase in whole for count in range(len(phrase) + 1)}
        ordered = sorted(prefixes | {()}, key=_shortest_first)
        states = {prefix: state for state, prefix in enumerate(ordered)}
        children: list[list[tuple[int, int]]] = [[] for _ in states]
        for prefix in ordered[1:]:
            children[states[prefix[:-1]]].append((columns[prefix[-1]], states[prefix]))
        transitions = np.zeros((len(states), len(used) + 1), np.int32)
        # A state's failure link leads to its longest suffix, which is shorter, and so already done.
        failure, completed, partial = np.zeros((3, len(states)), np.int64)
        for prefix, state in states.items():
            transitions[state] = transitions[failure[state]]
            completed[state] = completed[failure[state]]
            if prefix in whole:
                completed[state] += len(prefix)
                partial[state] = 0
            for column, child in children[state]:
                failure[child], transitions[state, column] = transitions[state, column], child
                partial[child] = partial[state] + 1

        for name, values in (("columns", columns), ("transitions", transitions)):
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        for name, values in (("completed", completed), ("partial", partial)):
            self.register_buffer(name, torch.from_numpy(values).float() * weight, persistent=False)

    def forward(self, state: Tensor, null_id: int) -> Tensor:
        """What each next token would add to the score, (..., V), in these states (...)."""
        after = self.transitions[state].long()
        gains = self.completed[after] + self.partial[after] - self.partial[state].unsqueeze(-1)
        gains = gains.index_select(-1, self.columns)
        gains[..., null_id] = 0.0
        return gains

    def advance(self, state: Tensor, token: Tensor, null_id: int) -> Tensor:
        """The states after the tokens, which have the same shape."""
        after = self.transitions[state, self.columns[token]].long()
        return torch.where(token != null_id, after, state)

    def partial_bonus(self, state: Tensor) -> Tensor:
        """The bonus that a hypothesis loses again if it ends in this state."""
        return self.partial[state]

    def total(self, tokens: Tensor, null_id: int) -> Tensor:
        """The bonus (...) of finished hypotheses (..., U), which are padded with `null_id`."""
        state = tokens.new_zeros(tokens.shape[:-1])
        bonus = torch.zeros_like(state, dtype=torch.float32)
        if self.active:
            for token in tokens.unbind(-1):
                state = self.advance(state, token, null_id)
                bonus += self.completed[state] * (token != null_id)
        return bonus


def _shortest_first(prefix: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    return len(prefix), prefix


def load_hotwords(settings: SearchSettings, tokenizer: Tokenizer) -> Hotwords:
    """Build the automaton for the `hotword_tokens` of a search."""
    return Hotwords(hotword_tokens(settings, tokenizer), len(tokenizer), settings.hotword_weight)


def hotword_tokens(settings: SearchSettings, tokenizer: Tokenizer) -> list[list[int]]:
    """The tokens of each of `decode.hotwords`, and of each line of `decode.hotword_file`.

    Raises:
        StapesError: A hotword is empty, or has unknown tokens.
    """
    lines = [("decode.hotwords", phrase) for phrase in settings.hotwords]
    if settings.hotword_file:
        lines += numbered_lines(Path(settings.hotword_file).expanduser())
    phrases = []
    for place, text in lines:
        tokens = tokenizer.encode(clean(text))
        if not tokens or tokenizer.unk_id in tokens:
            raise StapesError(
                f"{place}: the model cannot spell the hotword {text[:80]!r}. Write it as in the "
                "transcripts, in the same case, or leave it out."
            )
        phrases.append(tokens)
    return phrases
