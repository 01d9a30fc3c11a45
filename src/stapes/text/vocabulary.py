"""Text to token ids and back."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Literal, Self

from sentencepiece import SentencePieceProcessor

from stapes.digests import digest
from stapes.errors import StapesError
from stapes.files import read_json, replacing, write_json, write_text
from stapes.machine import usable_cores
from stapes.text.config import OTHERS
from stapes.text.normalise import SYMBOL
from stapes.text.pieces import read_piece_model, without_paths
from stapes.text.spelling import spell, spelling_of_byte, spelling_of_text

VERSION = 1
INDEX = "vocab.json"
PIECE_MODEL = "sentencepiece.model"
FILES = (INDEX, PIECE_MODEL, "tokens.txt", *OTHERS)

SPECIALS = ("<blank>", "<unk>")  # ids 0 and 1, where WeNet and sherpa-onnx have them
UNKNOWN = 1
SPACE = "▁"  # starts a word, in every type of vocabulary

INDEX_NEEDS = {
    "type": Literal["unigram", "bpe", "char", "word", "none"],
    "tokens": list[str],
    "of?": Literal["text", "translation"],
    "others?": list[str],
    "languages?": dict[str, list[int]],
    "voice_kind?": Literal["none", "speaker", "accent"],
    "voices?": list[str],
}
RESTORE = "Copy the folder again, or rerun the stage that wrote it."


def known_stretches(text: str) -> list[str]:
    """The text before, between and after the `<unk>` marks that a transcript may hold."""
    return [stretch.strip() for stretch in text.split(SPECIALS[UNKNOWN])]


def units_of(text: str, kind: str) -> list[str]:
    """The character or word tokens that spell `text`."""
    if kind == "none":
        return []
    if kind == "char":
        parts = SYMBOL.split(" ".join(text.split()))  # the symbols are at the odd positions
        return [
            unit
            for at, part in enumerate(parts)
            for unit in ([part] if at % 2 else part.replace(" ", SPACE))
        ]
    return [SPACE + word for word in text.split()]


class Vocabulary:
    def __init__(self, kind: str, tokens: Sequence[str], piece_model: bytes | None = None) -> None:
        self.kind = kind
        self.tokens = list(tokens)
        self.piece_model = piece_model
        self.of = "text"  # or "translation"
        self.others: dict[str, Vocabulary] = {}  # each is kept in a folder of that name
        self.languages: dict[str, list[int]] = {}  # the tokens that each has, if there are several
        self.voices: list[str] = []  # that a model which speaks can choose from
        self.voice_kind = "none"  # or "speaker" or "accent"
        self._ids = {token: index for index, token in enumerate(tokens)}
        self._pieces = SentencePieceProcessor(model_proto=piece_model) if piece_model else None
        model = self._pieces
        pieces = model.id_to_piece(list(range(len(model)))) if model else []
        self._id_of_piece = [self._ids.get(piece, UNKNOWN) for piece in pieces]
        # A model from elsewhere may not know the symbols that its table has.
        others = set(self.tokens) - {*pieces, *SPECIALS} if model else set()
        self._foreign_symbols = set(filter(SYMBOL.fullmatch, others))
        # What each token adds to a transcript, as `spell` takes it.
        self.spellings = ["", " <unk> ", *map(self._spelling_of, tokens[len(SPECIALS) :])]

    def _spelling_of(self, token: str) -> str:
        if token in self._foreign_symbols:
            return f" {token} "
        if (model := self._pieces) and model.id_to_piece(piece := model[token]) == token:
            if model.is_byte(piece):
                return spelling_of_byte(int(token.strip("<>"), 16))
            if model.is_control(piece):
                return ""
            if model.is_unknown(piece):  # under another name, such as [UNK]
                return " <unk> "
        return spelling_of_text(token.replace(SPACE, " "))

    @classmethod
    def empty(cls) -> Self:
        return cls("none", SPECIALS)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def digest(self) -> str:
        others = {name: other.digest for name, other in self.others.items()}
        pieces, voices = (self.piece_model or b"").hex(), (self.voice_kind, self.voices)
        return digest(self.kind, self.tokens, pieces, others, self.languages, voices)

    def describe(self) -> str:
        tokens = "no tokens" if self.kind == "none" else f"{len(self)} {self.kind} tokens"
        return tokens + f", {len(self.voices)} {self.voice_kind}s" * bool(self.voices)

    @property
    def table(self) -> str:
        """Lines of a token and its id."""
        return "".join(f"{token} {index}\n" for index, token in enumerate(self.tokens))

    def encode(self, text: str) -> list[int]:
        marks = {SPECIALS[UNKNOWN], *self._foreign_symbols}
        if not any(mark in text for mark in marks):
            return self._encode(text)
        parts = re.split(f"({'|'.join(map(re.escape, marks))})", text)
        return [
            token
            for part in parts
            for token in ([self._ids[part]] if part in marks else self._encode(part.strip()))
        ]

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """Much faster than one by one, as SentencePiece then uses several threads."""
        marked = self._foreign_symbols or any(SPECIALS[UNKNOWN] in text for text in texts)
        if marked or not self._pieces:
            return list(map(self.encode, texts))
        rows = self._pieces.encode(texts, num_threads=min(8, usable_cores()))
        return [[self._id_of_piece[piece] for piece in row] for row in rows]

    def _encode(self, text: str) -> list[int]:
        if self._pieces:
            return [self._id_of_piece[piece] for piece in self._pieces.encode(text)]
        units = units_of(text, self.kind)
        if SPACE not in self._ids:  # as in a Mandarin table
            units = [unit for unit in units if unit != SPACE]
        return [self._ids.get(unit, UNKNOWN) for unit in units]

    def decode(self, ids: Iterable[int]) -> str:
        return spell(list(ids), self.spellings)

    def portable(self) -> Self:
        """A copy to hand on. A SentencePiece model from elsewhere names its trainer's files."""
        cleaned = copy(self)
        cleaned.piece_model = self.piece_model and without_paths(self.piece_model)
        cleaned.others = {name: other.portable() for name, other in self.others.items()}
        return cleaned

    def save(self, folder: Path) -> None:
        if self.piece_model:
            with replacing(folder / PIECE_MODEL) as scratch:
                scratch.write_bytes(self.piece_model)
        else:
            (folder / PIECE_MODEL).unlink(missing_ok=True)
        write_text(folder / "tokens.txt", self.table)
        for name, other in self.others.items():
            other.save(folder / name)
        index = {"version": VERSION, "type": self.kind, "of": self.of, "tokens": self.tokens}
        index |= {"others": [*self.others], "languages": self.languages}
        write_json(folder / INDEX, index | {"voice_kind": self.voice_kind, "voices": self.voices})

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / INDEX).is_file():
            raise StapesError(
                f"{folder}: has no {INDEX}. Name a whole bundle, or the output of `stapes vocab`."
            )
        index = read_json(folder / INDEX, VERSION, INDEX_NEEDS, RESTORE)
        if tuple(index["tokens"][: len(SPECIALS)]) != SPECIALS:
            raise StapesError(
                f"{folder / INDEX}: is damaged: its first tokens are not <blank> and <unk>. "
                + RESTORE
            )
        has_pieces = index["type"] in ("unigram", "bpe")
        piece_model = read_piece_model(folder / PIECE_MODEL, RESTORE) if has_pieces else None
        vocabulary = cls(index["type"], index["tokens"], piece_model)
        vocabulary.others = {
            n: cls.load(folder / n) for n in OTHERS if n in index.get("others", ())
        }
        vocabulary.of, vocabulary.languages = index.get("of", "text"), index.get("languages", {})
        vocabulary.voice_kind = index.get("voice_kind", "none")
        vocabulary.voices = index.get("voices", [])
        return vocabulary
