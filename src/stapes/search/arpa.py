"""Reading n-gram language models in the ARPA format."""

import math
import re
from collections import Counter
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.text_files import first_characters, raw_lines
from stapes.text.normalise import UNKNOWN_WORD

START, END = "<s>", "</s>"
ALIASES = {"<UNK>": UNKNOWN_WORD, "<S>": START, "</S>": END}
NEVER = -99.0  # ARPA's log10(0)
COUNT, SECTION = (
    re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})"),
    re.compile(r"\\(\d{1,9})-grams:"),
)

# Each n-gram's probability and back-off weight, as natural logarithms.
Ngrams = dict[tuple[str, ...], tuple[float, float]]


def stated_size(path: Path) -> int:
    """The number of n-grams that an ARPA file's header states, or 0 if it has none."""
    header = first_characters(path, 1 << 16).partition("\\data\\")[2].partition("-grams:")[0]
    return sum(int(count) for _, count in COUNT.findall(header))


def read_arpa(path: Path, unigrams_only: bool = False) -> Ngrams:
    """Read an ARPA file, which may be compressed, or with `unigrams_only` just its first section.

    Raises:
        StapesError: A line is malformed, or the n-grams disagree with the header's counts.
    """
    ngrams: Ngrams = {}
    stated, order, names = Counter[int](), 0, dict(ALIASES)
    # As in KenLM and SRILM, white space other than these characters can be part of a word.
    lines = ((number, line.strip(" \t\r\n")) for number, line in raw_lines(path))
    if not any(line == "\\data\\" for _, line in lines):
        raise StapesError(f"{path}: has no \\data\\ line. Name an ARPA file, which may be gzipped.")
    for number, line in lines:
        if line == "\\end\\":
            break
        if section := SECTION.fullmatch(line):
            if (order := int(section[1])) > 1 and unigrams_only:
                stated = Counter({1: stated[1]})
                break
        elif not order and (count := COUNT.fullmatch(line)):
            stated[int(count[1])] = int(count[2])
        elif line:
            words, numbers = _parse(line, order, f"{path}:{number}")
            ngram = tuple([names.setdefault(word, word) for word in words])  # share the strings
            if order > 1 and any((word,) not in ngrams for word in ngram):
                raise StapesError(f"{path}:{number}: has a word that no 1-gram has. Add that one.")
            ngrams[ngram] = numbers
    counted = Counter(map(len, ngrams))
    for order in sorted(stated.keys() | counted.keys()):
        if stated[order] != counted[order]:
            raise StapesError(
                f"{path}: has {counted[order]} different {order}-grams, and says {stated[order]}. "
                "Copy or write it again."
            )
    if (END,) not in ngrams:
        raise StapesError(f"{path}: has no 1-gram for {END}. Train it with the ends of sentences.")
    return ngrams


def _parse(line: str, order: int, place: str) -> tuple[list[str], tuple[float, float]]:
    parts = re.split("[ \t]+", line)
    try:
        probability, backoff = (float(part) for part in [parts[0], *(parts[order + 1 :] or ["0"])])
        if order and len(parts) > order and probability <= 0 and backoff < -NEVER:
            logs = (math.log(10) * max(probability, NEVER), math.log(10) * max(backoff, NEVER))
            return parts[1 : order + 1], logs
    except ValueError:
        pass
    raise StapesError(
        f"{place}: not an entry of {order or 'any'}-grams. Write a log10 probability, the words, "
        "and perhaps a back-off weight."
    )
