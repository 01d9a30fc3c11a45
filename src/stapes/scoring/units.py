"""Cutting a transcript into the units that an error rate counts: words, characters or mixed."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby

SYMBOL_OR_CHARACTER = re.compile(r"\[[^\s\[\]]+\]|<[^\s<>]+>|\{[^\s{}]+\}|\S")
WENET_PUNCTUATION = "!,?、。\uff01\uff0c\uff1b\uff1f\uff1a「」\ufe30『』《》"


def characters(words: Iterable[str]) -> list[str]:
    """Return the characters of the words, for the CER. A tag such as [noise] counts as one."""
    return SYMBOL_OR_CHARACTER.findall(" ".join(words))


def mixed(words: Iterable[str]) -> list[str]:
    """Return the mixed error rate's units: Chinese and Japanese characters, and other words."""
    units = []
    for word in words:
        if word.isascii():
            units.append(word)
            continue
        for stand_alone, run in groupby(
            characters([word]), lambda unit: len(unit) > 1 or _is_wide(unit)
        ):
            pieces = list(run)
            units += pieces if stand_alone else ["".join(pieces)]
    return units


@cache
def _is_wide(character: str) -> bool:
    wide = unicodedata.east_asian_width(character) == "W"
    return wide and not unicodedata.name(character, "").startswith("HANGUL")  # Korean has spaces


def wenet_characters(words: Iterable[str]) -> list[str]:
    """Cut words as WeNet's `compute-wer.py --char=1` does.

    A letter of a script without case is a unit, and a run of ASCII stays whole.
    """
    units = []
    for word in words:
        start = 0
        while start < len(word):
            character, end = word[start], start + 1
            category = unicodedata.category(character)
            if character not in WENET_PUNCTUATION and category != "Cn":
                while category != "Lo" and end < len(word) and word[end].isascii():
                    end += 1
                    if character == "<" and word[end - 1] == ">":
                        break
                units.append(word[start:end])
            start = end
    return units


UNITS: dict[str, Callable[[Iterable[str]], list[str]]] = {
    "word": list,
    "char": characters,
    "mixed": mixed,
}
