"""Large n-gram models, which KenLM holds in a fraction of the time and memory that `Trie` takes."""

import math
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

import kenlm
import torch
from torch import Tensor
from xopen import xopen

from stapes.errors import StapesError
from stapes.io.text_files import uncompressed_name
from stapes.search.arpa import START, Ngrams
from stapes.search.trie import Trie

REMEMBERED_STEPS = 1 << 18  # a beam asks for the same histories and words frame after frame


class KenLmTrie(Trie):
    """A `Trie` of the 1-grams alone, which asks KenLM for its scores. It cannot be exported.

    A history is the number of one of KenLM's states, which are numbered as searches reach them.

    Args:
        path: An ARPA file, which may be compressed.
        unigrams: Its 1-grams, and any further words that the model is to know.

    Raises:
        StapesError: If KenLM refuses the file.
    """

    def __init__(self, path: Path, unigrams: Ngrams) -> None:
        super().__init__(unigrams)
        self.model, self.names = _load(path), {node: word for word, node in self.words.items()}
        empty, start = kenlm.State(), kenlm.State()
        self.model.NullContextWrite(empty)
        self.model.BeginSentenceWrite(start)
        self.states, self.numbers = {self.words[START]: start}, {start: self.words[START]}
        # KenLM scores a word that it lacks as <unk>. This makes up the difference to its 1-gram.
        unknown = math.log(10) * self.model.BaseScore(empty, "<unk>", kenlm.State())
        self.corrections = {
            node: float(self.log_probs[node]) - unknown
            for word, node in self.words.items()
            if word not in self.model
        }
        self.step = lru_cache(REMEMBERED_STEPS)(self._step)

    def forward(self, history: Tensor, word: Tensor) -> tuple[Tensor, Tensor]:
        history, word = torch.broadcast_tensors(history, word)
        steps = list(map(self.step, history.flatten().tolist(), word.flatten().tolist()))
        scores = torch.tensor([score for score, _ in steps], device=word.device)
        return scores.view_as(word), word.new_tensor([after for _, after in steps]).view_as(word)

    def _step(self, history: int, word: int) -> tuple[float, int]:
        state = kenlm.State()
        score = math.log(10) * self.model.BaseScore(self.states[history], self.names[word], state)
        number = self.numbers.setdefault(state, self.stride + len(self.numbers))
        self.states.setdefault(number, state)
        return score + self.corrections.get(word, 0.0), number


def _load(path: Path) -> kenlm.Model:
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    with tempfile.NamedTemporaryFile(suffix=".arpa") as plain:
        readable = path
        if uncompressed_name(path) != path.name:  # KenLM may have been built without zlib
            with xopen(path, "rb") as compressed:
                shutil.copyfileobj(compressed, plain)
            plain.flush()
            readable = Path(plain.name)
        try:
            return kenlm.Model(str(readable), config)
        except OSError as error:
            raise StapesError(
                f"{path}: KenLM cannot read it. Write it again, with KenLM's lmplz or SRILM. "
                f"KenLM says: {error.__cause__ or error}"
            ) from None
