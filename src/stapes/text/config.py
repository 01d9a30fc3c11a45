"""Settings of the `vocab` stage."""

from typing import Annotated, Literal

from pydantic import Field

from stapes.config import Settings


class VocabSettings(Settings):
    type: Literal["unigram", "bpe", "char", "word"] = "unigram"
    """SentencePiece's unigram or BPE pieces, characters, or whole words."""
    size: Annotated[int, Field(ge=3, le=1_000_000)] | Literal["auto"] = "auto"
    """Exact number of tokens, counting the blank and `<unk>`. `auto` takes every character or
    word, or as many pieces as the text supports, up to 500."""
