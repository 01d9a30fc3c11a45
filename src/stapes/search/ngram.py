"""N-gram models, with the interface of a neural language model.

Shapes: N hypotheses, U tokens, V vocabulary size.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.search.arpa import END, START, read_arpa
from stapes.search.trie import Trie, find, hold
from stapes.text.normalise import IS_CJK, UNKNOWN_WORD
from stapes.text.spelling import byte_of, utf8_of
from stapes.text.vocabulary import SPACE, SPECIALS, Vocabulary

ONE_OF_MANY = -10.0  # <unk> stands for all the other words, and each has only a share of it
BASE = 6364136223846793005  # of the spellings' hashes, which wrap around in 64 bits


class NgramModel(nn.Module):
    """A state is (N, 2): a history, and the hash of the word that is under way."""

    def __init__(self, trie: Trie) -> None:
        super().__init__()
        self.trie, self.backward = trie, False
        self.first, self.end, self.unknown = (trie.words[w] for w in (START, END, UNKNOWN_WORD))

    def start(self, count: int) -> Tensor:
        return torch.tensor([self.first, 0], device=self.trie.keys.device).repeat(count, 1)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The scores (N, U, V) of what follows each token, and the state after them."""
        scores: list[Tensor] = []
        for token in tokens.unbind(1):
            state = torch.where(token[:, None] != 0, self.after(state, token), self.start(1))
            scores.append(self.next_scores(state))
        return torch.stack(scores, 1), state

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        raise NotImplementedError

    def next_scores(self, state: Tensor) -> Tensor:
        raise NotImplementedError


class TokenNgrams(NgramModel):
    """Its words are the recogniser's tokens."""

    word: Tensor  # (V,)

    def __init__(self, trie: Trie, tokens: Sequence[str]) -> None:
        super().__init__(trie)
        words = [trie.words.get(token, self.unknown) for token in tokens[1:]]
        hold(self, word=torch.tensor([self.end, *words]))

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        return torch.stack([self.trie(state[:, 0], self.word[token])[1], state[:, 1]], 1)

    def next_scores(self, state: Tensor) -> Tensor:
        return self.trie(state[:, :1], self.word)[0]


class WordNgrams(NgramModel):
    """Its words are spelled by several tokens, and each is scored when the next begins.

    Until then a hypothesis pays in advance for the commonest word that begins so. That keeps the
    beam from putting off the end of a word, and cancels out over a sentence.
    """

    begins: Tensor  # (V,) whether the token starts a word
    factor: Tensor  # (V,) its hash is: the hash so far * factor + addend
    addend: Tensor
    hashes: Tensor  # sorted, of each beginning of a word
    words: Tensor  # the word that each is, or <unk>
    advances: Tensor  # what each pays

    def __init__(self, trie: Trie, spellings: Sequence[str]) -> None:
        super().__init__(trie)
        unigrams = trie.log_probs[: trie.stride].tolist()
        self.penalty, self.lost = ONE_OF_MANY, unigrams[self.unknown] + ONE_OF_MANY
        advances, words = {0: 0.0}, {}
        for word in sorted(trie.words, key=lambda word: -unigrams[trie.words[word]]):
            if word not in (START, END, UNKNOWN_WORD):
                for beginning in (hashes := _hashes(word.encode())):
                    advances.setdefault(beginning, unigrams[trie.words[word]])
                words[hashes[-1]] = trie.words[word]
        known, bodies = sorted(advances), [utf8_of(spelling).strip() for spelling in spellings]
        hold(
            self,
            begins=torch.tensor([spelling.startswith(" ") for spelling in spellings]),
            factor=torch.tensor([_wrapped(pow(BASE, len(body), 1 << 64)) for body in bodies]),
            addend=torch.tensor([_hashes(body)[-1] for body in bodies]),
            hashes=torch.tensor(known),
            words=torch.tensor([words.get(key, self.unknown) for key in known]),
            advances=torch.tensor([advances[key] for key in known]),
        )

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        history = torch.where(self.begins[token], self._close(state)[1], state[:, 0])
        spelled = state[:, 1] * ~self.begins[token] * self.factor[token] + self.addend[token]
        return torch.stack([history, spelled], 1)

    def next_scores(self, state: Tensor) -> Tensor:
        closing, history = self._close(state)
        spelled = state[:, 1:] * ~self.begins * self.factor + self.addend
        scores = self._advance(spelled) + closing[:, None] * self.begins
        scores[:, 0] = closing + self.trie(history, torch.full_like(history, self.end))[0]
        return scores - self._advance(state[:, 1:])

    def _close(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of the word that is under way, if one is, and the history with it."""
        history, spelled = state.T.contiguous().unbind(0)
        places, found = find(self.hashes, spelled)
        word = self.words[places].masked_fill(~found, self.unknown)
        score, after = self.trie(history, word)
        score += self.penalty * (word == self.unknown)
        return score * (spelled != 0), torch.where(spelled != 0, after, history)

    def _advance(self, spelled: Tensor) -> Tensor:
        places, found = find(self.hashes, spelled.contiguous())
        return self.advances[places].masked_fill(~found, self.lost)


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _hashes(text: bytes) -> list[int]:
    """Of each beginning, from the empty one. In bytes, as a token may be part of a character."""
    hashes = [0]
    for byte in text:
        hashes.append(_wrapped(hashes[-1] * BASE + byte))
    return hashes


def load_ngrams(path: Path, vocabulary: Vocabulary) -> NgramModel:
    """Over tokens if its words have the mark of a word's start, or no token has it, or they are
    Chinese or Japanese characters."""
    trie = Trie(read_arpa(path))
    words = sorted(trie.words.keys() - {START, END, UNKNOWN_WORD})
    if 2 * sum(bool(IS_CJK.fullmatch(word)) for word in words) > len(words) and not any(
        len(word) > 1 and IS_CJK.search(word) for word in words
    ):
        if vocabulary.kind != "char":
            raise StapesError(
                f"{path}: is over single characters, and the model over {vocabulary.kind} tokens. "
                "Train it on text that is cut into the model's own tokens."
            )
        return TokenNgrams(trie, vocabulary.tokens)
    if any(SPACE in word for word in words) or not any(SPACE in t for t in vocabulary.tokens):
        if foreign := sorted(set(words) - set(vocabulary.tokens)):
            raise StapesError(
                f"{path}: has tokens that the model's vocabulary lacks: {some_of(foreign)}. Train "
                "it on words, or on text that is cut into the model's own tokens."
            )
        return TokenNgrams(trie, vocabulary.tokens)
    characters = set("".join(vocabulary.tokens[len(SPECIALS) :]))
    spelled = sum(map(characters.issuperset, words))
    if 4 * spelled <= len(words) and not any(map(byte_of, vocabulary.spellings)):
        raise StapesError(
            f"{path}: the model's vocabulary can spell only {spelled} of its {len(words)} words. "
            "Write them as in the transcripts, in the same case."
        )
    return WordNgrams(trie, vocabulary.spellings)
