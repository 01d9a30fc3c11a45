"""Writing a text out as a person would read it aloud, for speech synthesis.

WeTextProcessing's grammars read Chinese and Japanese, and English's fractions, dates, units and
addresses. In other languages, ICU reads the numbers, and Babel names their units and currencies.
What none of them can read stays as it is, so that synthesis refuses it and does not misread it.
"""

import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache, partial

from stapes.text import english
from stapes.text.languages import primary_language

WITH_GRAMMARS = ("en", "zh", "ja")  # the languages of WeTextProcessing
LONGEST_EXPRESSION = 200  # characters; a grammar's time and memory grow faster than the length

FRACTION_SIGN = "[\xbc-\xbe\u2150-\u215e]"
MINUS = re.compile(r"(?<![^\s(\[=])[\u2010-\u2013\u2212](?=[$£€]?\.?\d)")
RANGE_DASH = re.compile(r"(?<=[\d%])(?:[\u2010-\u2013]| \u2013 )(?=[$£€]?\d)")
SPACED_THOUSANDS = re.compile(
    r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}(?:[ \xa0\u2009\u202f]\d{3})+(?! ?\d)"
)
# So many digits with no separator are a telephone or account number, unless they are round.
IDENTIFIER = re.compile(r"(?<![\d.,$£€])\d{7,}(?<!000)(?![.,]?\d)")
PINYIN = re.compile(r"[a-zü][1-5]\b")  # whose digits are tones

# The English grammar gets only these. Given whole sentences, it reads "1,500" as "thousand five
# hundred", "the 1990s" as seconds, and "Sat on a mat" as "Saturday on a mat".
FOR_GRAMMAR = re.compile(
    r"""(?x)(?<![\w/.@-])(?:
        (?:https?://|www\.|[\w.+-]{1,64}@)[\w./@?=&%-]*\w  # an address
        | (?:\(\d{3}\)\ |\d{3}-)\d{3}-\d{4}  # a telephone number
        | \d{4}-\d\d-\d\d | \d\d?/\d\d?/\d{4}  # a date
        | (?:\d{1,3}\ )?\d\d?/\d{1,3}  # a fraction
    )(?![\w/]|-\d)"""
)
NOT_FRACTIONS = ("24/7", "50/50", "9/11")
MONTHS = "January|February|March|April|May|June|July|August|September|October|November|December"
DAY = re.compile(rf"\b(?:{MONTHS}) (?:[12]?\d|3[01])\b(?![:.,/]\d)")
MEASURE = re.compile(r"(?<![\w.,/])(\d[\d,]*(?:\.\d+)?) ?([°%]?[^\W\d_]+(?:/[a-z]+)?|°)(?![\w'])")
FRACTION_OF = re.compile(r"(?<![\w/])(\d/\d\d?) ([a-z]+)\b")
NOT_UNITS = {"a", "am", "as", "at", "in", "pm", "s", "m", "st", "nd", "rd", "th", "us"}
# Other ways of writing, put as the rules or the grammar take them. The order matters.
RESPELLINGS = {
    # A local telephone number
    r"(?<![\d-])(\d)(\d)(\d)-(\d)(\d)(\d)(\d)(?![\d-])(?<!00)": r"\1 \2 \3, \4 \5 \6 \7",
    r"(?<=\d) - (?=[\d.]+ ?=)": " minus ",
    r"([$£€])(\d[\d,.]*)-[$£€]?(?=\d)": r"\2 to \1",
    r"(?<![\w.,:-])(-?\d[\d,.:]*%?)(?:-| - )(?=\d)(?!\d+-\d)": r"\1 to ",
    r"(?<![\w.,])(\d[\d,.]*) ?([$£€])(?!\d)": r"\2\1",
    r"([$£€][\d,.]+) (m|bn)\b": r"\1\2",
    r"(?<![\d.,])1 m\b(?!/)": "1 meter",
    r"(?<=\d) m\b(?!/)": " meters",  # with no space, it may be million
    r"(?<=\d)/(?=[a-z]{2})": " per ",
    r"(?<=\d)'(\d\d?)\"": r" foot \1",
    r"(?<!\w)#(?=\d)": "number ",
    r"~(?=[$£€]?\d)": "about ",
    r"(?<=\d) ?(?:\xd7|\*(?= ?\d)) ?": " times ",
    r"\+": " plus ",
    "=": " equals ",
    "¢": " cents",
    "‰": " per mille",
}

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
    text = _with_plain_numbers(text, code)
    if code in ("zh", "ja"):
        text = re.sub(r"第2(?![\d.])", "第二", text)  # which the grammar reads as a count
        return re.sub(
            r"[^\s。\uff0c\uff01\uff1f、\"]+", lambda run: _by_grammar(run[0], code), text
        )
    text = IDENTIFIER.sub(lambda number: " ".join(number[0]), text)
    if code == "en":
        return _english(re.sub(r"\s+", " ", text), month_first=language in ("", "en", "en-US"))
    return _amounts(code).sub(partial(_amount, code), text)


def _with_plain_numbers(text: str, language: str) -> str:
    """Rewrite the ways in which numbers are typeset as they would be typed."""

    def joined(number: re.Match[str]) -> str:
        may_be_two = language == "en" and re.fullmatch(r"\d+ [1-9]\d\d", number[0])  # 5 100
        return number[0] if may_be_two else ("," * (language == "en")).join(number[0].split())

    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(rf"(?<=\d)(?={FRACTION_SIGN})", " ", text)  # or 1½ would become 11/2
    text = re.sub(FRACTION_SIGN, lambda sign: unicodedata.normalize("NFKC", sign[0]), text)
    text = text.replace("\u2044", "/").replace("℃", "°C").replace("℉", "°F")
    return SPACED_THOUSANDS.sub(joined, RANGE_DASH.sub("-", MINUS.sub("-", text)))


def _english(text: str, month_first: bool) -> str:
    def by_grammar(expression: re.Match[str]) -> str:
        written = expression[0]
        if not month_first:
            written = re.sub(r"^(\d+)/(\d+)/", r"\2/\1/", written)
        return written if written in NOT_FRACTIONS else _by_grammar(written, "en")

    text = re.sub(r"(?<=\d)-(?=\d/\d\b)", " ", text)  # 1-1/2
    text = FOR_GRAMMAR.sub(by_grammar, FRACTION_OF.sub(_with_unit_in_words, text))
    for pattern, respelling in RESPELLINGS.items():
        text = re.sub(pattern, respelling, text)
    text = english.spell_out_money(DAY.sub(r"\g<0>th", text))
    return english.spell_out(MEASURE.sub(_with_unit_in_words, text))


def _with_unit_in_words(measure: re.Match[str]) -> str:
    """A number and the word after it, which is written out if the grammar knows it as a unit."""
    number, unit = measure.groups()
    if unit in NOT_UNITS or (unit.istitle() and unit.isalpha() and len(unit) > 2):
        return measure[0]
    one_or_many = 1 if number == "1" or "/" in number else 2
    count, _, name = _by_grammar(f"{one_or_many} {unit}", "en").partition(" ")
    return f"{number} {name}" if count in ("one", "two") and name != unit else measure[0]


@lru_cache(4096)  # it is asked about every word that follows a number
def _by_grammar(expression: str, language: str) -> str:
    import wetext  # imported late, since it loads its grammars

    if len(expression) <= LONGEST_EXPRESSION:
        with suppress(AssertionError):  # how it refuses a character that it does not know
            return str(wetext.normalize(expression, lang=language))
    return expression


@cache
def _amounts(language: str) -> re.Pattern[str]:
    """A pattern for a number that stands alone, with any unit. A date or a fraction is not one."""
    from babel.numbers import get_decimal_symbol

    point, thousands = (r"\.", ",") if get_decimal_symbol(language) == "." else (",", r"\.")
    currency, units = f"[{''.join(CURRENCIES)}]", "|".join(map(re.escape, UNITS))
    return re.compile(
        rf"""(?x)(?<!\w)(?<!\d[-/:.,])(?P<minus>-)?
        (?:(?P<before>{currency})\s?(?![\d.,]+\s(?i:m[il]|bil)))?  # a scale would come between
        (?P<whole>[1-9]\d{{0,2}}(?:{thousands}\d{{3}}){{1,4}}|\d{{1,15}})
        (?:(?:{point}|{thousands}(?=\d\b))(?P<decimals>\d{{1,6}}))?  # 14.30 may be a time
        (?:\s?(?P<after>{currency}|{units}))?
        (?![\w\u2019']|[-/:.,]\d)"""
    )


def _amount(language: str, written: re.Match[str]) -> str:
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    whole, decimals = re.sub(r"\D", "", written["whole"]), written["decimals"] or ""
    sign, cents = written["before"] or written["after"], ""
    if sign in CURRENCIES and len(decimals) == 2 and int(whole):
        cents, decimals = _in_words(int(decimals), language) if int(decimals) else "", ""
    value = float(f"{written['minus'] or ''}{whole}.{decimals}")
    if re.fullmatch(r"1[1-9]\d\d", written[0]):
        return _in_words(value, language, "%spellout-numbering-year")
    numbers = map(int, whole) if whole.startswith("0") and len(whole) > 1 else [value]
    words = " ".join(_in_words(number, language) for number in numbers)
    if sign in CURRENCIES:
        return f"{words} {get_currency_name(CURRENCIES[sign], value, language)} {cents}".strip()
    if sign:  # the number decides the unit's plural, and is then replaced by its words
        measure = format_unit(value, UNITS[sign], "long", "0", language)
        return " ".join(re.sub(r"[-\u2212]?\d+", f" {words} ", measure).split())
    return words


def _in_words(number: float, language: str, rules: str = "%spellout-numbering") -> str:
    from icu4py.messageformat import MessageFormat

    words = MessageFormat(f"{{n, spellout,{rules}}}", language).format({"n": number})
    return words.replace("\xad", "")
