"""Text normalisation. Corpus preparation, inference and scoring all use this one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from stapes.errors import StapesError
from stapes.io.text_files import numbered_lines
from stapes.text.aloud import can_read, read_aloud
from stapes.text.english import seems_english, spell_out
from stapes.text.languages import lower_case, primary_language, upper_case

if TYPE_CHECKING:  # `stapes score` starts sooner without pydantic
    from stapes.text.config import TextSettings

# A non-speech symbol, such as [noise], <unk> or {laugh}.
SYMBOL = re.compile(r"(\[[^\s\[\]]+\]|<[^\s<>]+>|\{[^\s{}]+\})")
UNKNOWN_WORD = "<unk>"
# ANSI escape sequences (ECMA-48): colours and cursor movements, titles and links, character sets.
TERMINAL_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[@-~]|\x9b[0-9;]+m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[()][0-9AB]|\x1b[78=>]"
)
# Control codes, and the format characters that only affect layout. Those that are part of a word's
# spelling are not listed: the joiners of Persian and Hindi, and Mongolian's vowel separator.
INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff"
    "\ufff9-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0001-\U000e007f]"
)
# These become plain spaces: the zero-width space, SentencePiece's word marker, the Hangul filler.
SPACES = re.compile("[\u200b\u2581\u3164]")
LONE_JOINERS = re.compile(r"(?<!\S)[\u200c\u200d]+(?!\S)")
CJK = "\u2e80-\u2fdf\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U000323af"
WITHIN_CJK = re.compile(f"(?<=[{CJK}]) (?=[{CJK}])")
IS_CJK = re.compile(f"[{CJK}]")
NOT_A_WORD = re.compile(r"[^\w\s]|_")
APOSTROPHES = "'\u2019\u02bc"
# Also typed as apostrophes: an opening quote (Uzbek, Hawaiian), a prime, and Armenian's apostrophe.
LIKE_APOSTROPHES = APOSTROPHES + "\u2018\u201b\u2032\uff07\u055a"
GERESH, GERSHAYIM = "\u05f3", "\u05f4"
# What replaces a mark between two letters of one script, by the first word of their Unicode names.
WITHIN_WORDS = {
    "ARMENIAN": dict.fromkeys("\u055b\u055c\u055e\u055f", ""),  # its ! and ? sit on a vowel
    "HEBREW": dict.fromkeys(f'{GERSHAYIM}"\u201d', GERSHAYIM),  # of acronyms
    "LATIN": {"\xb7": "\xb7", "\u2027": ""},  # Catalan's middle dot; a dictionary's syllable dot
    "MONGOLIAN": {mark: mark for mark in "\u1807\u180a"},
    "TIBETAN": dict.fromkeys("\u0f0b\u0f0c", "\u0f0b"),  # the tsheg, between syllables
}
WITHIN_NUMBERS = "\u066b\u066c\uff0e"  # Arabic's separators, and the full-width point
BURMESE_WORDS = "\u104c\u104d\u104e\u104f"  # words that Unicode counts as punctuation


def clean(text: str) -> str:
    """Apply the cleaning that every text gets, whatever the settings.

    It removes terminal escapes and invisible control characters, applies Unicode NFC, and collapses
    white space. Letters, case and punctuation stay as they are.
    """
    return single_spaced(_without_invisible(text, "NFC"))


def single_spaced(text: str) -> str:
    """Collapse each run of white space to one space, and strip the ends."""
    is_tidy = text.isprintable() and "  " not in text  # no other white space is printable
    return text.strip() if is_tidy else " ".join(text.split())


def _without_invisible(text: str, form: Literal["NFC", "NFKC"]) -> str:
    if text.isascii() and text.isprintable():
        return text
    text = INVISIBLE.sub("", TERMINAL_ESCAPE.sub("", text))
    return unicodedata.normalize(form, LONE_JOINERS.sub("", SPACES.sub(" ", text)))


def settled_for(texts: Iterable[str], settings: TextSettings) -> TextSettings:
    """The settings to use for these texts.

    `case=auto` is decided, and `spell_out` is turned off unless it knows their language.
    """
    if settings.case == "auto":
        texts = list(texts)
        cased = [text for text in texts if text.lower() != text.upper()]
        in_capitals = sum(text.isupper() for text in cased) > len(cased) / 2
        settings = settings.model_copy(update={"case": "lower" if in_capitals else "keep"})
    if settings.spell_out == "none":
        return settings
    language = primary_language(settings.language)
    is_known = _knows(settings.spell_out, language) if language else seems_english(texts)
    return settings if is_known else settings.model_copy(update={"spell_out": "none"})


def _knows(spelling: str, language: str) -> bool:
    """Whether this value of `spell_out` applies to the language, which by default is English."""
    if spelling == "none":
        return False
    return language in ("", "en") or (spelling == "aloud" and can_read(language))


class Normaliser:
    """Cleans a text, and then normalises it as the settings say. Call it on the text.

    Attributes:
        unknown_words: The words of the latest text that the lexicon lacks.
    """

    def __init__(self, settings: TextSettings) -> None:
        self.settings, self.language = settings, primary_language(settings.language)
        self.spells_out = _knows(settings.spell_out, self.language)
        self.lexicon = read_lexicon(Path(settings.lexicon), self) if settings.lexicon else None
        self.unknown_words: list[str] = []

    def __call__(self, text: str) -> str:
        text = self.words(text)
        if self.lexicon is None:
            return text
        words = text.split()
        self.unknown_words = [w for w in words if w not in self.lexicon and not SYMBOL.fullmatch(w)]
        unknown = dict.fromkeys(self.unknown_words, UNKNOWN_WORD)
        return " ".join(self.lexicon.get(word) or unknown.get(word, word) for word in words)

    def words(self, text: str) -> str:
        """Normalise a text, without converting its words to phones."""
        settings = self.settings
        text = _without_invisible(text, settings.unicode)
        if self.spells_out:
            parts = SYMBOL.split(text)
            parts[::2] = map(self._spelt_out, parts[::2])
            text = "".join(parts)
        if settings.case != "keep" or settings.punctuation == "remove":
            parts = SYMBOL.split(text)  # the symbols are at the odd positions
            parts[::2] = map(self._case_and_punctuation, parts[::2])
            text = unicodedata.normalize("NFC", "".join(parts))
        text = single_spaced(text)
        return WITHIN_CJK.sub("", text) if settings.cjk_spaces == "remove" else text

    def _spelt_out(self, text: str) -> str:
        if self.settings.spell_out == "english":
            return spell_out(text)
        return read_aloud(text, self.language)

    def _case_and_punctuation(self, text: str) -> str:
        if self.settings.case == "lower":
            text = lower_case(text, self.language)
        elif self.settings.case == "upper":
            text = upper_case(text, self.language)
        if self.settings.punctuation == "remove":
            return NOT_A_WORD.sub(self._depunctuate, text)
        return text

    def _depunctuate(self, match: re.Match[str]) -> str:
        mark, text, position = match[0], match.string, match.start()
        before, after = text[position - 1 : position], text[position + 1 : position + 2]
        if not is_punctuation(mark):
            return mark
        if mark in APOSTROPHES and before.isalpha() and after.isalpha() and not IS_CJK.match(after):
            return "'"
        if mark in ".,:" and before.isdigit() and after.isdigit():
            return mark
        if self.settings.inner_marks == "keep":
            spelling = _as_part_of_word(mark, _base_before(text, position), after, self.language)
            if spelling is not None:
                return spelling
        return "" if IS_CJK.match(before) and IS_CJK.match(after) else " "


def _base_before(text: str, position: int) -> str:
    """The base character before a position, skipping accents, vowel signs and joiners."""
    while position and unicodedata.category(text[position - 1]) in ("Mn", "Mc", "Cf"):
        position -= 1
    return text[position - 1 : position]


def _as_part_of_word(mark: str, before: str, after: str, language: str) -> str | None:
    """How to write a mark that lies between these two characters. None if it ends the word."""
    if mark in BURMESE_WORDS or (mark == GERESH and before.isalpha()):
        return mark
    if mark in WITHIN_NUMBERS and before.isdigit() and after.isdigit():
        return mark
    if not (before.isalnum() and after.isalnum()) or IS_CJK.search(before + after):
        return None
    if mark in LIKE_APOSTROPHES:
        return "'"
    if mark == ":" and language in ("fi", "sv"):  # before an ending, as in EU:n
        return mark
    first, second = (unicodedata.name(letter, "").partition(" ")[0] for letter in (before, after))
    return WITHIN_WORDS.get(first, {}).get(mark) if first == second else None


@cache
def is_punctuation(mark: str) -> bool:
    """Whether a character is punctuation. Signs that are spoken, such as % and &, do not count."""
    return unicodedata.category(mark).startswith("P") and mark not in "%&@#"


def read_lexicon(path: Path, normaliser: Normaliser) -> dict[str, str]:
    """Read a pronunciation lexicon: Kaldi's lexicon.txt or lexiconp.txt, or CMUdict.

    Returns:
        For each normalised word, the phones of its first pronunciation, separated by spaces.
    """
    lexicon: dict[str, str] = {}
    for place, line in numbered_lines(path.expanduser()):
        if line.startswith(";;;"):
            continue
        entry = line.partition(" #")[0]
        word, tab, rest = entry.partition("\t")  # before a tab, a no-break space is within the word
        if not tab or " " in word:
            word, _, rest = clean(entry).partition(" ")
        phones = clean(rest).split()
        if phones and re.fullmatch(r"[01]\.\d+|1", phones[0]):  # a probability
            del phones[0]
        if not phones:
            raise StapesError(f"{place}: has no phones. Write lines such as 'cat K AE T'.")
        lexicon.setdefault(normaliser.words(word), " ".join(phones))
    if not lexicon:
        raise StapesError(f"{path}: has no words. Write lines such as 'cat K AE T'.")
    return lexicon
