"""Settings for transcripts and for the `vocab` stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings


class TextSettings(Settings):
    unicode: Literal["NFC", "NFKC"] = "NFC"
    """NFKC also folds full-width letters and ligatures."""
    case: Literal["keep", "lower", "upper"] = "keep"
    """Symbols such as `[noise]` keep theirs."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` spares apostrophes within words, marks within numbers, and `%&@#`."""
    cjk_spaces: Literal["keep", "remove"] = "keep"
    """Spaces between Chinese or Japanese characters."""
    lexicon: str = ""
    """A file of words and their phones. Transcripts then become phones; use `vocab.type=word`."""


class VocabSettings(Settings):
    type: Literal["unigram", "bpe", "char", "word"] = "unigram"
    """SentencePiece's unigram or BPE pieces, characters, or whole words."""
    size: Annotated[int, Field(ge=3, le=1_000_000)] | Literal["auto"] = "auto"
    """Exact number of tokens, counting the blank and `<unk>`. `auto` takes every character or
    word, or as many pieces as the text supports, up to 500."""
    table: str = ""
    """Use this symbol table, of `token id` lines, instead of learning one."""
    pieces: str = ""
    """Use this SentencePiece model, with the ids of `table` if that is given too."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pieces and self.type in ("char", "word"):
            raise ValueError("vocab.pieces is a model of pieces. Set vocab.type to unigram or bpe.")
        if self.table and not self.pieces and self.type in ("unigram", "bpe"):
            raise ValueError(
                "a table alone cannot cut words. Set vocab.pieces, or vocab.type=char or word."
            )
        return self
