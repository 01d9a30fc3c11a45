"""Telling the split (train, dev or test) from the name of a set, a file or a folder."""

import re
from functools import lru_cache

SPLIT_WORDS = {  # in order of precedence: ESPnet's train_dev is a dev set
    "test": re.compile(r"test(s|ing|set|data)?|eval(uation)?"),
    "dev": re.compile(r"dev(el|elopment|set)?|val(id|idation)?"),
    "train": re.compile(r"train(ing|set|data)?"),
}
# Latin letters, with or without accents. So "Déval" is one word, and 语音test contains "test".
WORD = re.compile("[a-z\xdf-\xf6\xf8-\u024f\u0300-\u036f\u1e00-\u1eff]+")


def words_of(name: str) -> list[str]:
    """Return the runs of Latin letters in a name, in lower case."""
    return WORD.findall(name.lower())


@lru_cache(1024)
def split_named(name: str) -> str | None:
    """Return the split that a name such as `dev-clean` or `eval2000` stands for, or None."""
    words = words_of(name)
    matching = (split for split, form in SPLIT_WORDS.items() if any(map(form.fullmatch, words)))
    return next(matching, None)
