"""Stapes's own tokenizer, which the `vocab` stage learns and a bundle stores."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Literal, Self

from sentencepiece import SentencePieceProcessor

from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import read_json, replacing, write_json, write_text
from stapes.io.machine import usable_cores
from stapes.text.config import OTHERS
from stapes.text.normalise import SYMBOL, UNKNOWN_WORD
from stapes.text.pieces import read_piece_model, without_paths
from stapes.text.spelling import spell, spelling_of_byte, spelling_of_text
from stapes.text.tokenizer import symbol_table

VERSION = 1
INDEX = "vocab.json"
PIECE_MODEL = "sentencepiece.model"
TABLE = "tokens.txt"  # for people and other tools; a vocabulary is loaded from INDEX
# Every file that a vocabulary may have, with those of its auxiliary ones.
FILES = tuple(
    folder + name
    for folder in ("", *(f"{other}/" for other in OTHERS))
    for name in (INDEX, PIECE_MODEL, TABLE)
)

SPECIALS = ("<blank>", UNKNOWN_WORD)  # ids 0 and 1, where WeNet and sherpa-onnx have them
UNKNOWN = SPECIALS.index(UNKNOWN_WORD)
SPACE = "▁"  # SentencePiece's word marker, which every type of vocabulary uses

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


def units_of(text: str, kind: str) -> list[str]:
    """Split a text into the names of its tokens, for a vocabulary of characters or of words."""
    if kind == "none":
        return []
    if kind == "char":
        parts = SYMBOL.split(" ".join(text.split()))  # the symbols are at the odd positions
        return [
            unit
            for position, part in enumerate(parts)
            for unit in ([part] if position % 2 else part.replace(" ", SPACE))
        ]
    return [SPACE + word for word in text.split()]


class Vocabulary:
    """A `Tokenizer` of SentencePiece subwords, characters or words.

    Token 0, `<blank>`, is also the padding, BOS and EOS. Token 1 is `<unk>`. It also carries what
    else the `vocab` stage finds in a corpus, as the attributes below.

    Args:
        kind: `unigram`, `bpe`, `char`, `word`, or `none` for a model without text.
        tokens: The name of each id, starting with `SPECIALS`.
        piece_model: For subwords, the serialised SentencePiece model. Its own ids may differ.

    Attributes:
        of: The field of the corpus that it was learnt from: `text` or `translation`.
        others: The auxiliary vocabularies, by name. Each is stored in a folder of that name.
        languages: For translation into several languages, the ids that occur in each.
        voices: The speakers or accents that a model which outputs speech can choose from.
        voice_kind: `speaker`, `accent` or `none`.
    """

    blank_id = pad_id = bos_id = eos_id = 0
    unk_id = UNKNOWN

    def __init__(self, kind: str, tokens: Sequence[str], piece_model: bytes | None = None) -> None:
        self.kind = kind
        self.tokens = list(tokens)
        self.piece_model = piece_model
        self.of = "text"
        self.others: dict[str, Vocabulary] = {}
        self.languages: dict[str, list[int]] = {}
        self.voices: list[str] = []
        self.voice_kind = "none"
        self._ids = {token: index for index, token in enumerate(tokens)}
        self._pieces = SentencePieceProcessor(model_proto=piece_model) if piece_model else None
        model = self._pieces
        pieces = model.id_to_piece(list(range(len(model)))) if model else []
        self._id_of_piece = [self._ids.get(piece, self.unk_id) for piece in pieces]
        # A reused symbol table may have symbols, such as [noise], that its model lacks.
        table_only = set(self.tokens) - {*pieces, *SPECIALS} if model else set()
        self._table_symbols = set(filter(SYMBOL.fullmatch, table_only))
        self.spellings = ["", " <unk> ", *map(self._spelling_of, tokens[len(SPECIALS) :])]

    def _spelling_of(self, token: str) -> str:
        if token in self._table_symbols:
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
        """The vocabulary of a model without text, which has only the special tokens."""
        return cls("none", SPECIALS)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def digest(self) -> str:
        """A hash of its tokens, SentencePiece model, auxiliary vocabularies and voices."""
        others = {name: other.digest for name, other in self.others.items()}
        pieces, voices = (self.piece_model or b"").hex(), (self.voice_kind, self.voices)
        return digest(self.kind, self.tokens, pieces, others, self.languages, voices)

    def describe(self) -> str:
        """A few words for a log, such as "500 bpe tokens"."""
        tokens = "no tokens" if self.kind == "none" else f"{len(self)} {self.kind} tokens"
        return f"{tokens}, {len(self.voices)} {self.voice_kind}s" if self.voices else tokens

    def encode(self, text: str) -> list[int]:
        """The ids of a normalised text. A literal `<unk>` in it becomes that token."""
        marks = {UNKNOWN_WORD, *self._table_symbols}
        if not any(mark in text for mark in marks):
            return self._encode(text)
        parts = re.split(f"({'|'.join(map(re.escape, marks))})", text)
        return [
            token
            for part in parts
            for token in ([self._ids[part]] if part in marks else self._encode(part.strip()))
        ]

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """Encode many texts. With SentencePiece this uses several threads, and is much faster."""
        marked = self._table_symbols or any(UNKNOWN_WORD in text for text in texts)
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
        return [self._ids.get(unit, self.unk_id) for unit in units]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids, with single spaces between its words."""
        return spell(list(ids), self.spellings)

    def portable(self) -> Self:
        """A copy for a bundle or an export, without the paths that a reused model may record."""
        cleaned = copy(self)
        cleaned.piece_model = self.piece_model and without_paths(self.piece_model)
        cleaned.others = {name: other.portable() for name, other in self.others.items()}
        return cleaned

    def save(self, folder: Path) -> None:
        """Write its files into a folder, with a subfolder for each auxiliary vocabulary."""
        if self.piece_model:
            with replacing(folder / PIECE_MODEL) as scratch:
                scratch.write_bytes(self.piece_model)
        else:
            (folder / PIECE_MODEL).unlink(missing_ok=True)
        write_text(folder / TABLE, symbol_table(self))
        for name, other in self.others.items():
            other.save(folder / name)
        index = {"version": VERSION, "type": self.kind, "of": self.of, "tokens": self.tokens}
        index |= {"others": [*self.others], "languages": self.languages}
        write_json(folder / INDEX, index | {"voice_kind": self.voice_kind, "voices": self.voices})

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote. Raises StapesError if a file is missing or damaged."""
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
            name: cls.load(folder / name) for name in OTHERS if name in index.get("others", ())
        }
        vocabulary.of, vocabulary.languages = index.get("of", "text"), index.get("languages", {})
        vocabulary.voice_kind = index.get("voice_kind", "none")
        vocabulary.voices = index.get("voices", [])
        return vocabulary
