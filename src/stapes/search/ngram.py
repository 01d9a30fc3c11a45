"""N-gram language models over tokens or words, with the interface of a neural one.

Shapes: N hypotheses, U tokens, V vocabulary size.
"""

import logging
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.search.arpa import END, START, Ngrams, read_arpa, stated_size
from stapes.search.trie import Trie, find_sorted, register_buffers
from stapes.text.normalise import IS_CJK, UNKNOWN_WORD
from stapes.text.spelling import is_bytes, utf8_of
from stapes.text.tokenizer import Tokenizer, token_characters
from stapes.text.vocabulary import SPACE

log = logging.getLogger(__name__)

LARGE = 2_000_000  # n-grams; `Trie` is built from a Python dict of them all
# Added to the log-probability of an out-of-vocabulary (OOV) word: <unk> stands for all such words,
# and each has only a share of its probability.
OOV_PENALTY = -10.0
BASE = 6364136223846793005  # of the rolling hash of a word's bytes, which wraps around in 64 bits


class NgramModel(nn.Module):
    """An n-gram LM that scores a tokenizer's tokens, for shallow fusion and rescoring.

    A state is (N, 2): the history's node in the trie, and the hash of the unfinished word.
    """

    def __init__(self, trie: Trie, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.trie, self.backward = trie, False
        self.bos_id, self.eos_id = tokenizer.bos_id, tokenizer.eos_id
        self.first, self.end, self.unknown = (trie.words[w] for w in (START, END, UNKNOWN_WORD))

    def start(self, count: int) -> Tensor:
        """The states (count, 2) at the start of a sentence."""
        return torch.tensor([self.first, 0], device=self.trie.keys.device).repeat(count, 1)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Read tokens (N, U): the scores (N, U, V) of what follows each, and the final state."""
        scores: list[Tensor] = []
        for token in tokens.unbind(1):
            restarts = token[:, None] == self.bos_id
            state = torch.where(restarts, self.start(1), self.after(state, token))
            scores.append(self.next_scores(state))
        return torch.stack(scores, 1), state

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        """The states (N, 2) after the tokens (N,)."""
        raise NotImplementedError

    def next_scores(self, state: Tensor) -> Tensor:
        """The score of each next token, (N, V)."""
        raise NotImplementedError


class TokenNgrams(NgramModel):
    """A token-level LM: the words of its ARPA file are the names of the model's tokens."""

    word: Tensor  # (V,) each token's word in the trie

    def __init__(self, trie: Trie, tokenizer: Tokenizer) -> None:
        super().__init__(trie, tokenizer)
        words = [trie.words.get(name, self.unknown) for name in tokenizer.tokens]
        words[self.eos_id] = self.end
        register_buffers(self, word=torch.tensor(words))

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        return torch.stack([self.trie(state[:, 0], self.word[token])[1], state[:, 1]], 1)

    def next_scores(self, state: Tensor) -> Tensor:
        return self.trie(state[:, :1], self.word)[0]


class WordNgrams(NgramModel):
    """A word-level LM: a word takes several tokens, and is scored when the next word begins.

    Until then, the unfinished word has the unigram score of the likeliest word that begins that
    way (unigram look-ahead). That keeps the beam from putting off the end of a word, and it cancels
    out over a sentence.
    """

    begins: Tensor  # (V,) whether the token starts a word
    factor: Tensor  # (V,) after a token, a word's hash is the hash so far * factor + addend
    addend: Tensor
    hashes: Tensor  # of every prefix of every word, sorted
    words: Tensor  # the word that each of those prefixes is, or else <unk>
    look_aheads: Tensor  # each prefix's look-ahead score

    def __init__(self, trie: Trie, tokenizer: Tokenizer) -> None:
        super().__init__(trie, tokenizer)
        unigrams = trie.log_probs[: trie.stride].tolist()
        self.penalty, self.oov_look_ahead = OOV_PENALTY, unigrams[self.unknown] + OOV_PENALTY
        look_aheads, words = {0: 0.0}, {}
        for word in sorted(trie.words, key=lambda word: -unigrams[trie.words[word]]):
            if word not in (START, END, UNKNOWN_WORD):
                for prefix in (hashes := _hashes(word.encode())):
                    look_aheads.setdefault(prefix, unigrams[trie.words[word]])
                words[hashes[-1]] = trie.words[word]
        spellings = list(map(utf8_of, tokenizer.spellings))
        known, bodies = sorted(look_aheads), [spelling.strip() for spelling in spellings]
        register_buffers(
            self,
            begins=torch.tensor([spelling.startswith(b" ") for spelling in spellings]),
            factor=torch.tensor([_wrapped(pow(BASE, len(body), 1 << 64)) for body in bodies]),
            addend=torch.tensor([_hashes(body)[-1] for body in bodies]),
            hashes=torch.tensor(known),
            words=torch.tensor([words.get(key, self.unknown) for key in known]),
            look_aheads=torch.tensor([look_aheads[key] for key in known]),
        )

    def after(self, state: Tensor, token: Tensor) -> Tensor:
        history = torch.where(self.begins[token], self._close(state)[1], state[:, 0])
        spelled = state[:, 1] * ~self.begins[token] * self.factor[token] + self.addend[token]
        return torch.stack([history, spelled], 1)

    def next_scores(self, state: Tensor) -> Tensor:
        closing, history = self._close(state)
        spelled = state[:, 1:] * ~self.begins * self.factor + self.addend
        scores = self._look_ahead(spelled) + closing[:, None] * self.begins
        ending, _ = self.trie(history, torch.full_like(history, self.end))
        scores[:, self.eos_id] = closing + ending
        return scores - self._look_ahead(state[:, 1:])

    def _close(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """End the unfinished word, if there is one: its log-probability, and the new history."""
        history, spelled = state.T.contiguous().unbind(0)
        places, exists = find_sorted(self.hashes, spelled)
        word = self.words[places].masked_fill(~exists, self.unknown)
        score, after = self.trie(history, word)
        score += self.penalty * (word == self.unknown)
        return score * (spelled != 0), torch.where(spelled != 0, after, history)

    def _look_ahead(self, spelled: Tensor) -> Tensor:
        places, exists = find_sorted(self.hashes, spelled.contiguous())
        return self.look_aheads[places].masked_fill(~exists, self.oov_look_ahead)


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _hashes(text: bytes) -> list[int]:
    """Hash each prefix, from the empty one. It goes by bytes, as a token may split a character."""
    hashes = [0]
    for byte in text:
        hashes.append(_wrapped(hashes[-1] * BASE + byte))
    return hashes


def is_for_kenlm(path: Path) -> bool:
    """Whether the path is a large ARPA file, and KenLM is installed to hold it."""
    return path.is_file() and stated_size(path) > LARGE and find_spec("kenlm") is not None


def load_ngrams(path: Path, tokenizer: Tokenizer, hotwords: Iterable[str] = ()) -> NgramModel:
    """Load an ARPA file as a token-level or a word-level LM, by what its words look like.

    Args:
        path: The file, which may be compressed.
        tokenizer: The tokens to score.
        hotwords: Words that a word-level LM gains if it lacks them, as likely as its median word.

    Raises:
        StapesError: The file is malformed, or its words do not fit the tokenizer.
    """
    uses_kenlm = is_for_kenlm(path)
    if not uses_kenlm and stated_size(path) > LARGE:
        log.warning("%s is large, and loads far sooner with: pip install 'stapes[kenlm]'", path)
    ngrams = read_arpa(path, unigrams_only=uses_kenlm)
    words = sorted({ngram[0] for ngram in ngrams if len(ngram) == 1} - {START, END, UNKNOWN_WORD})
    if _is_over_tokens(path, words, tokenizer):
        return TokenNgrams(_trie_of(path, ngrams, uses_kenlm), tokenizer)
    usual = median(ngrams[word,][0] for word in words)
    for word in hotwords:
        ngrams.setdefault((word,), (usual, 0.0))
    return WordNgrams(_trie_of(path, ngrams, uses_kenlm), tokenizer)


def _trie_of(path: Path, ngrams: Ngrams, uses_kenlm: bool) -> Trie:
    if not uses_kenlm:
        return Trie(ngrams)
    from stapes.search.kenlm_trie import KenLmTrie

    return KenLmTrie(path, ngrams)


def _is_over_tokens(path: Path, words: list[str], tokenizer: Tokenizer) -> bool:
    """Whether an LM with these words is token-level. Raises StapesError if they suit neither kind.

    It is if they are Chinese or Japanese characters, if they have a word marker such as
    SentencePiece's, or if the tokenizer has no word marker.
    """
    if 2 * sum(bool(IS_CJK.fullmatch(word)) for word in words) > len(words) and not any(
        len(word) > 1 and IS_CJK.search(word) for word in words
    ):
        if tokenizer.kind != "char":
            raise StapesError(
                f"{path}: is over single characters, and the model over {tokenizer.kind} tokens. "
                "Train it on text that is cut into the model's own tokens."
            )
        return True
    marked = _tokens_with_word_marker(tokenizer)
    if not marked or any(SPACE in word or word in marked for word in words):
        if foreign := sorted(set(words) - set(tokenizer.tokens)):
            raise StapesError(
                f"{path}: has tokens that the model's vocabulary lacks: {some_of(foreign)}. Train "
                "it on words, or on text that is cut into the model's own tokens."
            )
        return True
    spelled = sum(map(token_characters(tokenizer).issuperset, words))
    if 4 * spelled <= len(words) and not any(map(is_bytes, tokenizer.spellings)):
        raise StapesError(
            f"{path}: the model's vocabulary can spell only {spelled} of its {len(words)} words. "
            "Write them as in the transcripts, in the same case."
        )
    return False


def _tokens_with_word_marker(tokenizer: Tokenizer) -> set[str]:
    """The names that hold a marker for the space: SentencePiece's, or another such as `|`."""
    marked = set()
    for name, spelling in zip(tokenizer.tokens, tokenizer.spellings, strict=True):
        is_symbol = len(spelling) > 2 and spelling.endswith(" ")  # such as <unk>, between spaces
        if SPACE in name or (spelling.startswith(" ") and not is_symbol and name == name.lstrip()):
            marked.add(name)
    return marked
