"""Cutting a transcript into the units that are counted."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby

SYMBOL_OR_CHARACTER = re.compile(r"\[[^\s\[\]]+\]|<[^\s<>]+>|\{[^\s{}]+\}|\S")
WENET_PUNCTUATION = "!,?、。\uff01\uff0c\uff1b\uff1f\uff1a「」\ufe30『』《》"


def characters(words: Iterable[str]) -> list[str]:
    """Without spaces. A symbol such as [noise] is one."""
    return SYMBOL_OR_CHARACTER.findall(" ".join(words))


def mixed(words: Iterable[str]) -> list[str]:
    """A Chinese or Japanese character is a unit, and so is a word of any other script."""
    units = []
    for word in words:
        if word.isascii():
            units.append(word)
            continue
        for apart, run in groupby(characters([word]), lambda one: len(one) > 1 or _is_wide(one)):
            pieces = list(run)
            units += pieces if apart else ["".join(pieces)]
    return units


@cache
def _is_wide(character: str) -> bool:
    wide = unicodedata.east_asian_width(character) == "W"
    return wide and not unicodedata.name(character, "").startswith("HANGUL")  # it has spaces


def wenet_characters(words: Iterable[str]) -> list[str]:
    """As `compute-wer.py --char=1`: a letter without case is a unit, and ASCII runs stay whole."""
    units = []
    for word in words:
        at = 0
        while at < len(word):
            character, end = word[at], at + 1
            category = unicodedata.category(character)
            if character not in WENET_PUNCTUATION and category != "Cn":
                while category != "Lo" and end < len(word) and word[end].isascii():
                    end += 1
                    if character == "<" and word[end - 1] == ">":
                        break
                units.append(word[at:end])
            at = end
    return units


UNITS: dict[str, Callable[[Iterable[str]], list[str]]] = {
    "word": list,
    "char": characters,
    "mixed": mixed,
}
