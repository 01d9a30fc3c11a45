"""Finding the words of Thai, Lao, Khmer and Burmese, which put spaces only between phrases."""

import re

UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


def words_in_phrase(phrase: str) -> list[str]:
    """Split a text that has no spaces by ICU's dictionaries. In any other script it is one word.

    Punctuation stays with the word before it, so the words join up to the phrase again.
    """
    if not UNSPACED.search(phrase):
        return [phrase]
    from icu4py.breakers import WordBreaker  # imported late, since few texts need its tables

    words: list[str] = []
    for part in WordBreaker(phrase, "und"):
        if words and not (_has_letters(part) and _has_letters(words[-1])):
            words[-1] += part
        else:
            words.append(part)
    return words


def _has_letters(text: str) -> bool:
    return any(map(str.isalnum, text))
