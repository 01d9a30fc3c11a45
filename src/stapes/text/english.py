"""Text normalisation for English: numbers, money and abbreviations in their spoken form."""

import re
from collections.abc import Callable, Iterable

Readers = dict[re.Pattern[str], Callable[[re.Match[str]], str]]

# A title is expanded only before a capital letter. Its full stop is optional.
TITLES = {
    "Mr": "mister",
    "Mrs": "missus",
    "Ms": "miz",
    "Dr": "doctor",
    "Prof": "professor",
    "St": "saint",
    "Mt": "mount",
    "Rev": "reverend",
    "Hon": "honorable",
    "Gen": "general",
    "Col": "colonel",
    "Maj": "major",
    "Capt": "captain",
    "Lt": "lieutenant",
    "Sgt": "sergeant",
}
TITLE = re.compile(rf"(?<![\w.])({'|'.join(TITLES)})\.?(?= [A-Z])")
ROADS = {"St": "street", "Dr": "drive"}
STREET_NAME = re.compile(r"\b(?:(?:[0-9]+ )?[A-Z][a-z]+|[0-9]+(?:st|nd|rd|th)) $")
SENTENCE_STARTS = frozenset(
    """
    a an the this that these those it he she we they i you there then now next and but so if when
    in on at to after before turn go take please his her our their my your
    """.split()  # noqa: SIM905
)
# These are expanded only with their full stop. A trailing one's may also end the sentence.
LEADING = {"mr": "mister", "mrs": "missus", "vs": "versus", "e.g": "for example", "i.e": "that is"}
TRAILING = {"jr": "junior", "sr": "senior", "esq": "esquire", "co": "company", "ltd": "limited"}
TRAILING |= {"inc": "incorporated", "etc": "et cetera", "st": "street"}
ABBREVIATION = re.compile(rf"(?i)(?<![\w.])({'|'.join(map(re.escape, LEADING | TRAILING))})\.")
NUMBER_SIGN = re.compile(r"\bNo\.(?= ?[0-9])")
SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
CURRENCIES = {
    "$": (("dollar", "dollars"), ("cent", "cents")),
    "£": (("pound", "pounds"), ("penny", "pence")),
    "€": (("euro", "euros"), ("cent", "cents")),
}
SIGNS = {"%": "percent", "&": "and"}
WHOLE = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)"
MINUS = r"((?<![\w.])-)?"
SCALE = r"( ?(?:thousand|[mb]illion|trillion)\b|(?:[kKmMB]|bn)\b)?"
MONEY = re.compile(rf"{MINUS}([$£€])({WHOLE})(?:\.([0-9]+))?{SCALE}")
TIME = re.compile(r"(?<![0-9:])([01]?[0-9]|2[0-3]):([0-5][0-9])(?![0-9]|:[0-9])")
NUMBER = re.compile(
    rf"(?i){MINUS}({WHOLE}|(?<![\w.])(?=\.[0-9]))(?:\.([0-9]+)|(st|nd|rd|th|'?s)\b)?"
)
AFTER_A_SENTENCE = re.compile(r"[.!?][\"'\u201d\u2019)]*\s+$")
MAX_DIGITS = 15  # a longer number is read digit by digit

# Words that are common in English prose, conversation and commands, and in no other language. That
# leaves out `a`, `in`, `is`, `of`, `to` and `was`, which Dutch, German or Polish have too.
COMMON_WORDS = frozenset(
    """
    the and that this these those with without from into about after before between through under
    you your yours she him his they them their our it its who what when where which why how there
    here are were be being has does did would should could shall must may might cannot not yes at
    but or if than then because while very much many more most some any each every other another
    only just now never always again too out up down off back away please thank thanks hello sorry
    goodbye i'm i'll i've it's that's don't can't didn't isn't won't you're we're he's let's have
    said say know think make made take give get got go going went see look find tell call need like
    turn open close play press enter switch read write show bring buy keep wait try use add
    one two three four five six seven eight nine eleven twelve twenty thirty forty fifty sixty
    seventy eighty ninety hundred thousand first next last new old good little right left light
    day days year years today tomorrow morning night hour hours people thing way house room number
    """.split()  # noqa: SIM905
)


def seems_english(texts: Iterable[str]) -> bool:
    """Guess whether a corpus is in English.

    A text counts as English if at least one word in ten is in `COMMON_WORDS`, and the corpus does
    if such texts hold 60% of its words. Single letters and digits are not counted as words.
    """
    english = total = 0
    for text in texts:
        words = re.findall(r"[^\W\d_](?:'?[^\W\d_])+", text.lower().replace("\u2019", "'"))
        total += len(words)
        if 10 * sum(word in COMMON_WORDS for word in words) >= len(words):
            english += len(words)
    return english >= 0.6 * total


def spell_out(text: str) -> str:
    """Write out the titles, abbreviations, money, times, numbers, % and & of an English text."""
    readers: Readers = {
        TITLE: _title,
        ABBREVIATION: _abbreviation,
        NUMBER_SIGN: lambda _: "number",
        MONEY: _money,
        TIME: _time,
        NUMBER: _number,
        re.compile("[%&]"): lambda match: SIGNS[match[0]],
    }
    return _read(text, readers)


def spell_out_money(text: str) -> str:
    """Write out the sums in dollars, pounds and euros of an English text."""
    return _read(text, {MONEY: _money})


def _read(text: str, readers: Readers) -> str:
    for pattern in readers:
        text = pattern.sub(lambda match: _in_context(readers[match.re](match), match), text)
    return text


def _title(match: re.Match[str]) -> str:
    """The title in words, unless it is the end of a street's name, as in "Main St. Then"."""
    before, after = match.string[: match.start()][-40:], match.string[match.end() :][:40]
    if match[1] not in ROADS or not (name := STREET_NAME.search(before)):
        return TITLES[match[1]]
    if re.split(r"\W", after.strip())[0].lower() in SENTENCE_STARTS:
        return f"{ROADS[match[1]]}."
    # Without a number, the name may be a place's, as in "Mount St. Helens".
    return ROADS[match[1]] if name[0][0].isdigit() and match[1] == "St" else TITLES[match[1]]


def _abbreviation(match: re.Match[str]) -> str:
    if (name := match[1].casefold()) in LEADING:
        return LEADING[name]
    ends_sentence = re.match(r"\s*$|\s+[A-Z]", match.string[match.end() :])
    words = TRAILING.get(name, name)
    return f"{words}." if ends_sentence else words


def _in_context(words: str, match: re.Match[str]) -> str:
    """Fit words into the match's place: apart from any letter, and capitalised after a sentence."""
    before, after = match.string[: match.start()][-8:], match.string[match.end() :][:1]
    if AFTER_A_SENTENCE.search(before):
        words = words.capitalize()
    if before[-1:].isalnum():
        words = f" {words}"
    return f"{words} " if after.isalnum() else words


def _money(match: re.Match[str]) -> str:
    minus, sign, whole, fraction, scale = match.groups("")
    words = _amount(sign, whole, fraction, SCALES.get(scale.lower(), scale.strip()))
    return f"minus {words}" if minus else words


def _amount(sign: str, whole: str, fraction: str, scale: str) -> str:
    unit, subunit = CURRENCIES[sign]  # each is a singular and a plural
    if scale or len(fraction) > 2:
        return " ".join(filter(None, (_decimal(whole, fraction), scale, unit[1])))
    amounts = (whole.lstrip("0") or "0", unit), (str(int(fraction.ljust(2, "0"))), subunit)
    parts = [f"{_whole(count)} {names[count != '1']}" for count, names in amounts if count != "0"]
    return " ".join(parts) or f"zero {unit[1]}"


def _time(match: re.Match[str]) -> str:
    hour, minute = map(int, match.groups())
    if not minute:
        return f"{_words(hour)} o'clock"
    if minute < 10:
        return f"{_words(hour)} oh {_words(minute)}"
    return f"{_words(hour)} {_words(minute)}"


def _number(match: re.Match[str]) -> str:
    minus, whole, fraction, ending = match.groups("")
    plural = ending.lower() in ("s", "'s")
    if ending and not plural and len(whole) <= MAX_DIGITS:
        words = _words(int(whole.replace(",", "")), "ordinal")
    elif len(whole) == 4 and 1100 <= int(whole) < 2100 and not (fraction or minus):
        words = _words(int(whole), "year")
    else:
        words = _decimal(whole, fraction)
    if plural:
        words = re.sub("y$", "ie", words) + "s"
    return f"minus {words}" if minus else words


def _decimal(whole: str, fraction: str) -> str:
    return " ".join(
        filter(None, (whole and _whole(whole), fraction and f"point {_digits(fraction)}"))
    )


def _whole(written: str) -> str:
    digits = written.replace(",", "")
    return _digits(digits) if len(digits) > MAX_DIGITS or digits[0] == "0" else _words(int(digits))


def _digits(digits: str) -> str:
    return " ".join(_words(int(digit)) for digit in digits)


def _words(number: int, kind: str = "cardinal") -> str:
    from num2words import num2words  # imported late, since it loads fifty languages

    return re.sub(",| and(?= )", "", num2words(number, to=kind)).replace("-", " ")
