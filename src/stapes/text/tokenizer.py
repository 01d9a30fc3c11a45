"""The tokenizer protocol: what models, batches, searches and exports need to know about tokens.

`stapes.text.vocabulary.Vocabulary` is the tokenizer that the `vocab` stage learns. A family gives
its model another one, such as a pretrained model's, by overriding `Family.tokenizer`.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from stapes.errors import StapesError

# What a language model pays to spell out a character of `<unk>`: one of Unicode's 150,000.
UNKNOWN_CHARACTER_NATS = 11.9


class Tokenizer(Protocol):
    """Turns text into token ids, and back. Plain attributes satisfy the properties.

    Every special id is in `range(len(tokenizer))`, and several of them may be equal. A tokenizer
    that has no use for the blank, BOS or EOS gives the padding's id for it. Data loader workers
    get a copy of the tokenizer, so it must be picklable.
    """

    @property
    def blank_id(self) -> int:
        """The blank of CTC and of transducers."""

    @property
    def pad_id(self) -> int:
        """What fills the rows of a batch after the end of their tokens."""

    @property
    def bos_id(self) -> int:
        """The start of a sentence (BOS or SOS): the first input of a decoder or language model."""

    @property
    def eos_id(self) -> int:
        """The end of a sentence (EOS): the last token that a decoder or language model predicts."""

    @property
    def unk_id(self) -> int:
        """What stands for text that no other token can spell."""

    @property
    def kind(self) -> str:
        """The unit of its tokens: `char`, `word`, or for subwords `unigram` or `bpe`."""

    @property
    def tokens(self) -> Sequence[str]:
        """Each id's name, as a symbol table lists it. No name has a plain space or a line break."""

    @property
    def spellings(self) -> Sequence[str]:
        """The text that each id adds to a transcript, as `stapes.text.spelling` describes it.

        Searches and exports make their text from these, so they must agree with `decode`. The
        blank, the padding, BOS and EOS are spelled as the empty string.
        """

    def __len__(self) -> int:
        """The vocabulary size, special tokens included."""

    def encode(self, text: str) -> list[int]:
        """The ids of a normalised text. They include no blank, padding, BOS or EOS."""

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """What `encode` gives for each text."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids, with single spaces between its words."""


def special_ids(tokenizer: Tokenizer) -> dict[str, int]:
    """The ids of the blank, the padding, BOS, EOS and the unknown token, by their names."""
    return {
        "blank_id": tokenizer.blank_id,
        "pad_id": tokenizer.pad_id,
        "bos_id": tokenizer.bos_id,
        "eos_id": tokenizer.eos_id,
        "unk_id": tokenizer.unk_id,
    }


def token_characters(tokenizer: Tokenizer) -> set[str]:
    """The characters that occur in the names of its tokens, leaving out the special ones."""
    special = set(special_ids(tokenizer).values())
    names = (name for token, name in enumerate(tokenizer.tokens) if token not in special)
    return set("".join(names))


def unknown_characters(tokenizer: Tokenizer, texts: list[str]) -> list[int]:
    """How many characters of each normalised text have no token. A run of them is one `<unk>`."""
    known, counts = token_characters(tokenizer), []
    for text, ids in zip(texts, tokenizer.encode_all(texts), strict=True):
        letters = "".join(text.replace("<unk>", " ").split()) if tokenizer.unk_id in ids else ""
        counts.append(sum(letter not in known for letter in letters))
    return counts


def symbol_table(tokenizer: Tokenizer) -> str:
    """The content of `tokens.txt` or `units.txt`: a line with each token's name and its id."""
    return "".join(f"{name} {token}\n" for token, name in enumerate(tokenizer.tokens))


def check_tokenizer(tokenizer: Tokenizer, family: str) -> None:
    """Raise StapesError, naming the family that made it, if a tokenizer contradicts itself."""
    size = len(tokenizer)
    if not size == len(tokenizer.tokens) == len(tokenizer.spellings):
        raise StapesError(
            f"the tokenizer of the family {family} has the size {size}, {len(tokenizer.tokens)} "
            f"tokens and {len(tokenizer.spellings)} spellings. Give it one of each for every id."
        )
    for name, token in special_ids(tokenizer).items():
        if token not in range(size):
            raise StapesError(
                f"the tokenizer of the family {family} has {name}={token}. Give it one of its own "
                f"ids, from 0 to {size - 1}."
            )


def single_boundary_id(tokenizer: Tokenizer, network: str) -> int:
    """The id that starts, ends and pads a sentence, for a network that has one token for all three.

    Args:
        tokenizer: The model's tokenizer.
        network: What needs that token, for the message, such as "a language model".

    Raises:
        StapesError: The tokenizer's BOS, EOS and padding are not the same token.
    """
    if not tokenizer.bos_id == tokenizer.eos_id == tokenizer.pad_id:
        raise StapesError(
            f"{network} starts, ends and pads a sentence with one token, and this tokenizer has "
            f"bos_id={tokenizer.bos_id}, eos_id={tokenizer.eos_id} and pad_id={tokenizer.pad_id}. "
            "Give the family a tokenizer in which those three are equal."
        )
    return tokenizer.eos_id
