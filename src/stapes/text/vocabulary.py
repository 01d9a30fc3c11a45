"""Text to token ids and back."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from sentencepiece import SentencePieceProcessor

from stapes.errors import StapesError
from stapes.files import digest, read_json, replacing, write_json, write_text

VERSION = 1
INDEX = "vocab.json"
PIECE_MODEL = "sentencepiece.model"
FILES = (INDEX, PIECE_MODEL, "tokens.txt")

SPECIALS = ("<blank>", "<unk>")  # ids 0 and 1, where WeNet and sherpa-onnx have them
UNKNOWN = 1
SPACE = "▁"  # starts a word, in every type of vocabulary


def known_stretches(text: str) -> list[str]:
    """The text before, between and after the `<unk>` marks that a transcript may hold."""
    return [stretch.strip() for stretch in text.split(SPECIALS[UNKNOWN])]


def units_of(text: str, kind: str) -> list[str]:
    """The character or word tokens that spell `text`."""
    if kind == "char":
        return list(SPACE.join(text.split()))
    return [SPACE + word for word in text.split()]


class Vocabulary:
    def __init__(self, kind: str, tokens: Sequence[str], piece_model: bytes | None = None) -> None:
        self.kind = kind
        self.tokens = list(tokens)
        self.piece_model = piece_model
        self._ids = {token: index for index, token in enumerate(tokens)}
        self._pieces = SentencePieceProcessor(model_proto=piece_model) if piece_model else None
        # What each token adds to a transcript.
        self.spellings = ["", " <unk> ", *(token.replace(SPACE, " ") for token in tokens[2:])]

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def digest(self) -> str:
        return digest(self.kind, self.tokens, (self.piece_model or b"").hex())

    def encode(self, text: str) -> list[int]:
        return [i for part in known_stretches(text) for i in (UNKNOWN, *self._encode(part))][1:]

    def _encode(self, text: str) -> list[int]:
        if self._pieces:
            return list(self._pieces.encode(text))
        return [self._ids.get(unit, UNKNOWN) for unit in units_of(text, self.kind)]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join("".join(self.spellings[index] for index in ids).split())

    def save(self, folder: Path) -> None:
        if self.piece_model:
            with replacing(folder / PIECE_MODEL) as scratch:
                scratch.write_bytes(self.piece_model)
        else:
            (folder / PIECE_MODEL).unlink(missing_ok=True)
        table = "".join(f"{token} {index}\n" for index, token in enumerate(self.tokens))
        write_text(folder / "tokens.txt", table)
        write_json(folder / INDEX, {"version": VERSION, "type": self.kind, "tokens": self.tokens})

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / INDEX).is_file():
            raise StapesError(f"{folder}: has no {INDEX}. Name the output of `stapes vocab`.")
        index = read_json(folder / INDEX, VERSION)
        has_pieces = index["type"] in ("unigram", "bpe")
        piece_model = (folder / PIECE_MODEL).read_bytes() if has_pieces else None
        return cls(index["type"], index["tokens"], piece_model)
