"""A published model's own tokenizer, behind the `Tokenizer` protocol."""

import re
from collections.abc import Iterable
from functools import cache

from pydantic import BaseModel, field_validator

from stapes.errors import StapesError, needing_extra
from stapes.pretrained.base import Base
from stapes.text.normalise import APOSTROPHES
from stapes.text.spelling import spell, spelling_of_byte, spelling_of_bytes, spelling_of_text

SUBWORDS, CHARACTERS = "tokenizer.json", "vocab.json"
BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# An added token that controls the model, such as <|nl|>. Others are text, as Parakeet's digits are.
CONTROL = re.compile(r"<.+>|\[.+\]")


class _Ids(BaseModel):
    """Of config.json."""

    vocab_size: int
    pad_token_id: int = 0
    blank_token_id: int | None = None
    decoder_start_token_id: int | None = None
    eos_token_id: int | None = None


class _Names(BaseModel):
    """Of tokenizer_config.json."""

    unk_token: str = "<unk>"
    pad_token: str = ""
    word_delimiter_token: str = "|"

    @field_validator("*", mode="before")
    @classmethod
    def _content(cls, token: object) -> object:
        return token["content"] if isinstance(token, dict) else token or ""


class _Characters(BaseModel, extra="allow"):
    """vocab.json: each character's id."""

    __pydantic_extra__: dict[str, int]


def published_tokenizer(base: Base) -> "PublishedTokenizer":
    """The tokenizer of a published model. Raises StapesError if it has none."""
    if SUBWORDS in base.files:
        return SubwordTokenizer(base)
    if CHARACTERS in base.files and base.model_type != "whisper":
        return CharacterTokenizer(base)
    raise StapesError(f"{base.name}: has no {SUBWORDS}. Save the model's tokenizer beside it.")


class PublishedTokenizer:
    """The ids, names and spellings of a published tokenizer. A subclass encodes.

    Args:
        base: The model.
        ids: Each token's id, by its name. The model may have more outputs, which spell nothing.
    """

    kind: str
    spellings: list[str]

    def __init__(self, base: Base, ids: dict[str, int]) -> None:
        special, self.ids = base.read(_Ids), ids
        has_names = "tokenizer_config.json" in base.files
        self.names = base.read(_Names, "tokenizer_config.json") if has_names else _Names()
        self.tokens = [f"<unused{token}>" for token in range(special.vocab_size)]
        for name, token in ids.items():
            if name and token < special.vocab_size:
                self.tokens[token] = re.sub(r"\s", "▁", name)
        self.pad_id = self._padding(special.pad_token_id)
        self.blank_id = self._or_padding(special.blank_token_id)
        self.bos_id = self._or_padding(special.decoder_start_token_id)
        self.eos_id = self._or_padding(special.eos_token_id)
        self.unk_id = self._or_padding(ids.get(self.names.unk_token))

    def _padding(self, in_config: int) -> int:
        return in_config

    def _or_padding(self, token: int | None) -> int:
        return self.pad_id if token is None else token

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special token."""
        raise NotImplementedError

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """What `encode` gives for each text."""
        return list(map(self.encode, texts))

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids. Special tokens, such as timestamps, spell nothing."""
        return spell(list(ids), self.spellings)


class CharacterTokenizer(PublishedTokenizer):
    """The characters of a CTC model such as wav2vec 2.0, with a token of its own for the space."""

    kind = "char"

    def __init__(self, base: Base) -> None:
        super().__init__(base, base.read(_Characters, CHARACTERS).model_dump())
        space = self.names.word_delimiter_token
        self.spellings = [
            "" if CONTROL.fullmatch(name) else " " if name == space else name.replace("▁", " ")
            for name in self.tokens
        ]
        self._ids = {text: token for token, text in enumerate(self.spellings) if text}

    def _padding(self, in_config: int) -> int:
        """transformers decodes with the tokenizer's as the blank, whatever config.json has."""
        return self.ids.get(self.names.pad_token, in_config)

    def encode(self, text: str) -> list[int]:
        """Such a model has one case, so a letter that it lacks is tried in the other."""
        ids = self._ids
        return [ids.get(c, ids.get(c.swapcase(), self.unk_id)) for c in " ".join(text.split())]


class SubwordTokenizer(PublishedTokenizer):
    """Byte-level BPE as in Whisper, or SentencePiece's subwords as in Parakeet."""

    kind = "bpe"

    def __init__(self, base: Base) -> None:
        with needing_extra("pretrained", f"the tokenizer of {base.name}"):
            import tokenizers

        try:
            self._encoder = tokenizers.Tokenizer.from_str(base.files[SUBWORDS])
        except Exception as error:  # the library raises nothing more specific
            raise StapesError(f"{base.name}/{SUBWORDS}: {error}. Save it again.") from None
        super().__init__(base, self._encoder.get_vocab())
        self._is_byte_level = isinstance(self._encoder.decoder, tokenizers.decoders.ByteLevel)
        added = {token.content for token in self._encoder.get_added_tokens_decoder().values()}
        self.spellings = [self._spelling(name, name in added) for name in self.tokens]
        # Parakeet has only the straight apostrophe, and transcripts are often typeset.
        lacking = [] if self._is_byte_level else [c for c in APOSTROPHES if c not in self.ids]
        self._substitutes = dict.fromkeys(map(ord, lacking), "'")

    def _spelling(self, name: str, is_added: bool) -> str:
        if name not in self.ids or (is_added and CONTROL.fullmatch(name)):
            return ""
        if self._is_byte_level and not is_added:
            return spelling_of_bytes(bytes(map(_byte_alphabet().__getitem__, name)))
        if byte := BYTE_FALLBACK.fullmatch(name):
            return spelling_of_byte(int(byte[1], 16))
        return spelling_of_text(name.replace("▁", " "))

    def encode(self, text: str) -> list[int]:
        """The first word gets a space before it, like every other. Control tokens are dropped."""
        if not text:
            return []
        text = " " * self._is_byte_level + text.translate(self._substitutes)
        ids = self._encoder.encode(text, add_special_tokens=False).ids
        is_unknown = self.unk_id != self.pad_id
        return [id_ for id_ in ids if self.spellings[id_] or (is_unknown and id_ == self.unk_id)]


@cache
def _byte_alphabet() -> dict[str, int]:
    """GPT-2's: a printable byte stands for itself, and the others take the codes from 256 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = (byte for byte in range(256) if byte not in printable)
    return {chr(byte): byte for byte in printable} | {chr(256 + n): b for n, b in enumerate(others)}
