"""Settings for transcripts and for the `vocab` stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stapes.config import Formerly, Settings
from stapes.text.languages import language_tag

OTHERS = ("source", "sub1", "sub2")  # vocabularies beside the main one


class TextSettings(Settings):
    language: Annotated[str, Formerly("")] = ""
    """Of the transcripts, as a tag such as `nl`, `tr` or `en-GB`, or by its English name. It
    decides the rules of case, and whether English is spelt out."""
    unicode: Literal["NFC", "NFKC"] = "NFC"
    """NFKC also folds full-width letters and ligatures."""
    case: Literal["keep", "lower", "upper"] = "keep"
    """Symbols such as `[noise]` keep theirs."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` spares the marks within words and numbers, and `%&@#`."""
    inner_marks: Annotated[Literal["keep", "split"], Formerly("split")] = "keep"
    """Where punctuation is removed, `keep` leaves a word whole at a mark that spells it, such as
    Catalan's middle dot or Hebrew's geresh. `split` spares only an apostrophe between letters."""
    cjk_spaces: Literal["keep", "remove"] = "keep"
    """Spaces between Chinese or Japanese characters."""
    spell_out: Literal["none", "english"] = "none"
    """Write numbers, sums of money and common abbreviations as they are spoken, if the text is
    English. With no `language`, the corpus's words decide whether it is."""
    lexicon: str = ""
    """A file of words and their phones. Transcripts then become phones; use `vocab.type=word`."""

    @model_validator(mode="before")
    @classmethod
    def _norwegian(cls, values: object) -> object:
        """YAML 1.1, which Snakemake and many editors follow, reads the tag `no` as false."""
        if isinstance(values, dict) and values.get("language") is False:
            return values | {"language": "no"}
        return values

    @field_validator("language")
    @classmethod
    def _as_tag(cls, written: str) -> str:
        return written and language_tag(written)


class TokenSettings(Settings):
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
        if str(self.type) == "none" and (self.size != "auto" or self.table or self.pieces):
            raise ValueError("a vocabulary of the type none has no other settings. Set its type.")
        if self.pieces and self.type in ("char", "word"):
            raise ValueError("vocab.pieces is a model of pieces. Set vocab.type to unigram or bpe.")
        if self.table and not self.pieces and self.type in ("unigram", "bpe"):
            raise ValueError(
                "a table alone cannot cut words. Set vocab.pieces, or vocab.type=char or word."
            )
        return self


class OtherTokenSettings(TokenSettings):
    type: Literal["none", "unigram", "bpe", "char", "word"] = "none"  # type: ignore[assignment]
    """As `vocab.type`."""


class VocabSettings(TokenSettings):
    type: Literal["unigram", "bpe", "char", "word", "none"] = "unigram"  # type: ignore[assignment]
    """SentencePiece's unigram or BPE pieces, characters, or whole words; `none` for a model that
    reads and writes no text."""
    voices: Literal["none", "speaker", "accent"] = "none"
    """For a model that speaks: list the training set's speakers or accents, to choose from."""
    of: Literal["text", "translation"] = "text"
    """What the model writes."""
    source: OtherTokenSettings = OtherTokenSettings()
    """The tokens of the text that is translated."""
    sub1: OtherTokenSettings = OtherTokenSettings()
    """Those of the first task on a lower layer."""
    sub2: OtherTokenSettings = OtherTokenSettings()
    """Those of the second."""

    @property
    def others(self) -> dict[str, TokenSettings]:
        return {name: own for name in OTHERS if (own := getattr(self, name)).type != "none"}
