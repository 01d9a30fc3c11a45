"""Settings for text normalisation, and for the tokenizers of the `vocab` stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stapes.config import Formerly, Settings
from stapes.text.languages import language_tag

OTHERS = ("source", "sub1", "sub2")  # the auxiliary vocabularies that a model may have


class TextSettings(Settings):
    """The `prepare.text` section: how transcripts are normalised."""

    language: Annotated[str, Formerly("")] = ""
    """The language of the transcripts, as a tag such as `nl`, `tr` or `en-GB`, or by its English
    name. It decides the rules of letter case, and whether `spell_out` applies."""
    unicode: Literal["NFC", "NFKC"] = "NFC"
    """The Unicode normalisation form. NFKC also folds full-width letters and ligatures."""
    case: Literal["keep", "lower", "upper", "auto"] = "keep"
    """Convert the text to lower or upper case. Symbols such as `[noise]` are left as they are.
    `auto` keeps the case, unless the corpus is written in capitals, which it makes lower case."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` deletes punctuation, except for the marks within words and numbers, and `%&@#`."""
    inner_marks: Annotated[Literal["keep", "split"], Formerly("split")] = "keep"
    """When punctuation is removed, `keep` retains the marks that are part of a word's spelling,
    such as Catalan's middle dot or Hebrew's geresh. `split` splits the word at them, and retains
    only an apostrophe between letters."""
    cjk_spaces: Literal["keep", "remove"] = "keep"
    """Whether to remove the spaces between Chinese or Japanese characters."""
    spell_out: Literal["none", "english", "aloud"] = "none"
    """Write numbers, sums of money and common abbreviations as they are spoken. `english` leaves
    other languages alone. `aloud`, for TTS, [reads more](speaking.md#how-text-is-read), such as
    fractions and units, and in other languages too. If `language` is unset, the corpus's words
    decide whether it is English."""
    lexicon: str = ""
    """A pronunciation lexicon: a file of words and their phones. Transcripts are then converted to
    phones, so set `vocab.type=word`."""

    @model_validator(mode="before")
    @classmethod
    def _read_false_as_norwegian(cls, values: object) -> object:
        """YAML 1.1, which Snakemake and many editors follow, reads the tag `no` as false."""
        if isinstance(values, dict) and values.get("language") is False:
            return values | {"language": "no"}
        return values

    @field_validator("language")
    @classmethod
    def _as_tag(cls, written: str) -> str:
        return written and language_tag(written)


class TokenSettings(Settings):
    """How one tokenizer is learnt, or from which files it is reused."""

    type: Literal["unigram", "bpe", "char", "word"] = "unigram"
    """The tokenizer's units: SentencePiece's unigram or BPE subwords, characters, or words."""
    size: Annotated[int, Field(ge=3, le=1_000_000)] | Literal["auto"] = "auto"
    """The vocabulary size: the exact number of tokens, counting the blank and `<unk>`. `auto` takes
    every character or word, or as many subwords as the text supports, up to 500."""
    table: str = ""
    """Reuse this symbol table instead of learning one: a file of `token id` lines, such as WeNet's
    `units.txt` or icefall's `tokens.txt`."""
    pieces: str = ""
    """Reuse this SentencePiece model, such as `bpe.model`. If `table` is set too, it decides the
    order of the tokens."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if str(self.type) == "none" and (self.size != "auto" or self.table or self.pieces):
            raise ValueError("a vocabulary of the type none has no other settings. Set its type.")
        if self.pieces and self.type in ("char", "word"):
            raise ValueError("vocab.pieces is a model of pieces. Set vocab.type to unigram or bpe.")
        if self.table and not self.pieces and self.type in ("unigram", "bpe", "auto"):
            raise ValueError(
                "a table alone cannot cut words. Set vocab.pieces, or vocab.type=char or word."
            )
        return self


class OtherTokenSettings(TokenSettings):
    """An auxiliary tokenizer. By default there is none."""

    type: Literal["none", "unigram", "bpe", "char", "word"] = "none"  # type: ignore[assignment]
    """The units of this auxiliary tokenizer, as in `vocab.type`; `none` for no such tokenizer."""


class VocabSettings(TokenSettings):
    """The `vocab` section: the main tokenizer, the auxiliary ones, and the list of voices."""

    type: Literal["unigram", "bpe", "char", "word", "none", "auto"] = "unigram"  # type: ignore[assignment]
    """The tokenizer's units: SentencePiece's unigram or BPE subwords, characters, or words. `auto`
    [fits the units and their number to the text](recognisers.md#defaults-that-fit-the-corpus), and
    is `unigram` if a size or a file is given. `none` is for a model that neither reads nor writes
    text."""
    most_subwords: Annotated[int, Field(ge=1, le=500), Formerly(500)] = 500
    """With `type=auto`, an open vocabulary gets at most this many subwords, or twice its characters
    if that is more. A causal encoder finds the alignment much sooner with few."""
    voices: Literal["none", "speaker", "accent"] = "none"
    """For multi-speaker TTS and voice conversion: list the training set's speakers or accents, so
    that one can be chosen as the voice."""
    of: Literal["text", "translation"] = "text"
    """Which field of the corpus the model writes, and so which one the tokenizer is learnt from."""
    source: OtherTokenSettings = OtherTokenSettings()
    """For translation: the tokenizer of the source language."""
    sub1: OtherTokenSettings = OtherTokenSettings()
    """The tokenizer of the first auxiliary task on a lower encoder layer."""
    sub2: OtherTokenSettings = OtherTokenSettings()
    """The tokenizer of the second auxiliary task."""

    @property
    def others(self) -> dict[str, TokenSettings]:
        """The settings of the auxiliary tokenizers that are in use, by name."""
        sections = {name: getattr(self, name) for name in OTHERS}
        return {name: section for name, section in sections.items() if section.type != "none"}
