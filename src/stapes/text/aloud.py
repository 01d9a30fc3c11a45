"""Writing a text out as a person would read it aloud, for speech synthesis.

WeTextProcessing reads English, Chinese and Japanese. In other languages, ICU reads the numbers,
and Babel names their units and currencies. What none of them can read stays as it is, so
that synthesis refuses it and does not misread it.
"""

import re
import unicodedata
from contextlib import suppress
from functools import cache, partial

from stapes.text import english
from stapes.text.languages import primary_language

WITH_GRAMMARS = ("en", "zh", "ja")  # the languages of WeTextProcessing
LONGEST_EXPRESSION = 200  # characters; a grammar's time and memory grow faster than the length

FRACTION_SIGN = "[\xbc-\xbe\u2150-\u215e]"
MINUS = re.compile(r"(?<![^\s(\[=])[\u2010-\u2013\u2212](?=[$£€]?\.?\d)")
RANGE_DASH = re.compile(r"(?<=\d)[\u2010-\u2013](?=[$£€]?\d)")
# Thousands that spaces set apart, as in 1 000 000. With a plain space, "5 100" may be two numbers.
SPACED_THOUSANDS = re.compile(
    r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}(?:(?:[\xa0\u2009\u202f]\d{3})+|(?: \d{3}){2,}| 0\d\d)(?! ?\d)"
)
# So many digits with no separator are a telephone or account number, unless they are round.
IDENTIFIER = re.compile(r"(?<![\d.,$£€])\d{7,}(?<!000)(?![.,]?\d)")
PINYIN = re.compile(r"[a-zü][1-5]\b")  # whose digits are tones

MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? "
WRITTEN = r"[^\s\"\\|*_]"  # the grammar would escape these marks, or read Markdown's aloud
NOT_A_WORD = rf"(?<!{WRITTEN})(?={WRITTEN}*?(?:[\d%&@#+=°\xd7§$£€¥]|www\.|://)){WRITTEN}+"
# A run of numbers and signs, with a month before it and what may be a unit after it. The grammar
# gets no other words, as it would turn "Sat on a mat" into "Saturday on a mat".
EXPRESSION = re.compile(
    rf"(?:{MONTH})?{NOT_A_WORD}(?: {NOT_A_WORD})*(?:(?<=\d) (?!in\b)[^\W\d_]+(?:/\w+)?)?"
)
# What the English grammar misreads, and how to write it so that it does not.
RESPELLINGS: dict[str, str] = {
    r"([$£€])(\d[\d,.]*)-[$£€]?(?=\d)": r"\2 to \1",  # $10-20
    r"(?<![\d-])((?:1\d|20)\d\d)-((?:1\d|20)\d\d)(?![\d-])": r"\1 to \2",  # years
    r"(?<=\d) m\b(?!/)": " meters",  # not minutes
    r"(?<=\b24)/(?=7\b)|(?<=\b50)/(?=50\b)": " ",  # not fractions
    r"(?<!\w)#(?=\d)": "number ",
    r"(?<!\w)\+(?=\d)": "plus ",
}
DECADE = re.compile(r"\b(?:1\d|20)?\d0'?s\b")

UNITS = {
    "%": "concentr-percent",
    "°C": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "°": "angle-degree",
    "km/h": "speed-kilometer-per-hour",
    "km": "length-kilometer",
    "m": "length-meter",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "kg": "mass-kilogram",
    "g": "mass-gram",
    "mg": "mass-milligram",
    "ml": "volume-milliliter",
}
CURRENCIES = {"€": "EUR", "$": "USD", "£": "GBP"}


def can_read(language: str) -> bool:
    """Whether `read_aloud` knows the language with this tag."""
    from babel import localedata  # imported late, since it is slow to load

    if (code := primary_language(language)) in WITH_GRAMMARS:
        return True
    # For a language that it has no rules for, ICU uses English or digits.
    return localedata.exists(code) and _in_words(21, code) not in ("twenty-one", "21")


def read_aloud(text: str, language: str) -> str:
    """Write out a text's numbers, signs and abbreviations.

    Args:
        text: A sentence or a paragraph.
        language: Its tag, which `can_read` accepts. An empty one stands for English.
    """
    code = primary_language(language) or "en"
    if code == "zh" and PINYIN.search(text) and not re.search("[\u3400-\u9fff]", text):
        return text
    text = _with_plain_numbers(text)
    if code == "en":
        return _english(re.sub(r"\s+", " ", text))
    if code in WITH_GRAMMARS:
        return re.sub(r"[^\s。\uff0c\uff01\uff1f、\"]+", partial(_by_grammar, code), text)
    return _amounts(code).sub(partial(_amount, code), text)


def _with_plain_numbers(text: str) -> str:
    """Rewrite the ways in which numbers are typeset as they would be typed."""
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(rf"(?<=\d)(?={FRACTION_SIGN})", " ", text)  # or 1½ would become 11/2
    text = re.sub(FRACTION_SIGN, lambda sign: unicodedata.normalize("NFKC", sign[0]), text)
    text = text.replace("\u2044", "/").replace("℃", "°C").replace("℉", "°F")
    text = RANGE_DASH.sub("-", MINUS.sub("-", text))
    text = IDENTIFIER.sub(lambda number: " ".join(number[0]), text)
    return SPACED_THOUSANDS.sub(lambda number: "".join(number[0].split()), text)


def _english(text: str) -> str:
    for pattern, respelling in RESPELLINGS.items():
        text = re.sub(pattern, respelling, text)
    # The grammar leaves "St." as it is, reads "1990s" as seconds, and "$1.50" as "one point five".
    text = english.spell_out_money(english.expand_abbreviations(text))
    text = DECADE.sub(lambda decade: english.spell_out(decade[0]), text)
    text = EXPRESSION.sub(partial(_by_grammar, "en"), text)
    return english.spell_out(text)  # any number that the grammar has left


def _by_grammar(language: str, expression: re.Match[str]) -> str:
    import wetext  # imported late, since it loads its grammars

    if len(expression[0]) <= LONGEST_EXPRESSION:
        with suppress(AssertionError):  # how it refuses a character that it does not know
            return str(wetext.normalize(expression[0], lang=language))
    return expression[0]


@cache
def _amounts(language: str) -> re.Pattern[str]:
    """A pattern for a number that stands alone, with any unit. A date or a fraction is not one."""
    from babel.numbers import get_decimal_symbol

    thousands = "," if get_decimal_symbol(language) == "." else r"\."
    currency, units = f"[{''.join(CURRENCIES)}]", "|".join(map(re.escape, UNITS))
    return re.compile(
        rf"(?<!\w)(?<!\d[-/:.,])(?P<minus>-)?(?:(?P<before>{currency})\s?)?"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:{thousands}\d{{3}}){{1,4}}|\d{{1,15}})"
        rf"(?:[.,](?P<decimals>\d{{1,6}}))?(?:\s?(?P<after>{currency}|{units}))?"
        r"(?![\w\u2019']|[-/:.,]\d)"
    )


def _amount(language: str, written: re.Match[str]) -> str:
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    whole, sign = re.sub(r"\D", "", written["whole"]), written["before"] or written["after"]
    value = float(f"{written['minus'] or ''}{whole}.{written['decimals'] or ''}")
    numbers = map(int, whole) if whole.startswith("0") and not written["decimals"] else [value]
    words = " ".join(_in_words(number, language) for number in numbers)
    if sign in CURRENCIES:
        return f"{words} {get_currency_name(CURRENCIES[sign], value, language)}"
    if sign:  # the number decides the unit's plural, and is then replaced by its words
        measure = format_unit(value, UNITS[sign], "long", "0", language)
        return " ".join(re.sub(r"[-\u2212]?\d+", f" {words} ", measure).split())
    return words


def _in_words(number: float, language: str) -> str:
    from icu4py.messageformat import MessageFormat

    return MessageFormat("{n, spellout}", language).format({"n": number}).replace("\xad", "")
