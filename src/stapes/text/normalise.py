"""The one normalisation of transcripts."""

import re
import unicodedata
from functools import cache
from pathlib import Path

from stapes.errors import StapesError
from stapes.text.config import TextSettings
from stapes.text.english import spell_out
from stapes.text_files import numbered_lines

# Such as [noise], <unk> or {laugh}.
SYMBOL = re.compile(r"(\[[^\s\[\]]+\]|<[^\s<>]+>|\{[^\s{}]+\})")
UNKNOWN_WORD = "<unk>"
# Control codes, and marks that only steer layout. The joiners stay: Persian and Hindi need them.
INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
SPACES = re.compile("[\u200b\u2581]")  # of zero width, and the one that starts our tokens
CJK = "\u2e80-\u2fdf\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U000323af"
WITHIN_CJK = re.compile(f"(?<=[{CJK}]) (?=[{CJK}])")
IS_CJK = re.compile(f"[{CJK}]")
NOT_A_WORD = re.compile(r"[^\w\s]|_")
APOSTROPHES = "'\u2019\u02bc"


class Normaliser:
    def __init__(self, settings: TextSettings) -> None:
        self.settings = settings
        self.lexicon = read_lexicon(Path(settings.lexicon), self) if settings.lexicon else None
        self.unknown_words: list[str] = []  # of the latest text

    def __call__(self, text: str) -> str:
        text = self.words(text)
        if self.lexicon is None:
            return text
        words = text.split()
        self.unknown_words = [w for w in words if w not in self.lexicon and not SYMBOL.fullmatch(w)]
        unknown = dict.fromkeys(self.unknown_words, UNKNOWN_WORD)
        return " ".join(self.lexicon.get(word) or unknown.get(word, word) for word in words)

    def words(self, text: str) -> str:
        settings = self.settings
        if not (text.isascii() and text.isprintable()):
            text = SPACES.sub(" ", INVISIBLE.sub("", text))
            text = unicodedata.normalize(settings.unicode, text)
        if settings.spell_out != "none":
            parts = SYMBOL.split(text)
            parts[::2] = map(spell_out, parts[::2])
            text = "".join(parts)
        if settings.case != "keep" or settings.punctuation == "remove":
            parts = SYMBOL.split(text)  # the symbols are at the odd positions
            parts[::2] = map(self._plain, parts[::2])
            text = unicodedata.normalize("NFC", "".join(parts))
        text = " ".join(text.split())
        return WITHIN_CJK.sub("", text) if settings.cjk_spaces == "remove" else text

    def _plain(self, text: str) -> str:
        if self.settings.case == "lower":
            text = text.replace("İ", "i").lower()  # or its dot would stay, as a mark of its own
        elif self.settings.case == "upper":
            text = text.upper()
        return NOT_A_WORD.sub(_depunctuate, text) if self.settings.punctuation == "remove" else text


def _depunctuate(match: re.Match[str]) -> str:
    mark, text, at = match[0], match.string, match.start()
    before, after = text[at - 1 : at], text[at + 1 : at + 2]
    if not is_punctuation(mark):
        return mark
    if mark in APOSTROPHES and before.isalpha() and after.isalpha() and not IS_CJK.match(after):
        return "'"
    if mark in ".,:" and before.isdigit() and after.isdigit():
        return mark
    return "" if IS_CJK.match(before) and IS_CJK.match(after) else " "


@cache
def is_punctuation(mark: str) -> bool:
    """Those that are spoken, such as % and &, are not."""
    return unicodedata.category(mark).startswith("P") and mark not in "%&@#"


def read_lexicon(path: Path, normaliser: Normaliser) -> dict[str, str]:
    """Each word's first pronunciation, from Kaldi's lexicon.txt or lexiconp.txt, or CMUdict."""
    lexicon: dict[str, str] = {}
    for place, line in numbered_lines(path.expanduser()):
        if line.startswith(";;;"):
            continue
        word, *phones = line.partition(" #")[0].split()
        if phones and re.fullmatch(r"[01]\.\d+|1", phones[0]):  # a probability
            del phones[0]
        if not phones:
            raise StapesError(f"{place}: has no phones. Write lines such as 'cat K AE T'.")
        lexicon.setdefault(normaliser.words(word), " ".join(phones))
    return lexicon
