"""The words of a text as a person wrote it, and the letters by which they are compared."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from stapes.text.languages import fold_case
from stapes.text.normalise import CJK, SYMBOL
from stapes.text.spoken import numbers_in_words
from stapes.text.word_breaks import words_in_phrase

WORD = re.compile(rf"[{CJK}]|[^\s{CJK}]+")


@lru_cache(1 << 14)
def letters_of(word: str, language: str) -> str:
    """A word as it sounds: without case, punctuation or symbols, and with numbers in words."""
    spoken = numbers_in_words(unicodedata.normalize("NFKC", SYMBOL.sub("", word)), language)
    return "".join(c for c in fold_case(spoken, language) if unicodedata.category(c)[0] in "LMN")


def word_spans(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Where each word of a text starts and ends. Together they hold all but white space.

    What has no letters, such as a dash or `[noise]`, goes with a word beside it.
    """
    start, end, has_letters = -1, 0, False
    for match in WORD.finditer(text):
        position = match.start()
        for part in words_in_phrase(match[0]):
            is_word = bool(letters_of(part, language))
            opens = unicodedata.category(part[0]) in ("Ps", "Pi") and len(part) == 1
            if has_letters and (is_word or opens or "\n" in text[end:position]):
                yield start, end
                start, has_letters = -1, False
            start, has_letters = position if start < 0 else start, has_letters or is_word
            end = position = position + len(part)
    if start >= 0:
        yield start, end
