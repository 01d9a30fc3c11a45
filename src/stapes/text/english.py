"""English as it is spoken: numbers, money and abbreviations in words."""

import re

ABBREVIATIONS = {
    "mr": "mister",
    "mrs": "missus",
    "ms": "miz",
    "dr": "doctor",
    "prof": "professor",
    "st": "saint",
    "mt": "mount",
    "jr": "junior",
    "sr": "senior",
    "rev": "reverend",
    "hon": "honorable",
    "gen": "general",
    "col": "colonel",
    "maj": "major",
    "capt": "captain",
    "lt": "lieutenant",
    "sgt": "sergeant",
    "esq": "esquire",
    "co": "company",
    "ltd": "limited",
    "inc": "incorporated",
    "vs": "versus",
    "etc": "et cetera",
    "e.g": "for example",
    "i.e": "that is",
}
ABBREVIATION = re.compile(rf"(?i)(?<![\w.])({'|'.join(map(re.escape, ABBREVIATIONS))})\.")
CURRENCIES = {
    "$": (("dollar", "dollars"), ("cent", "cents")),
    "£": (("pound", "pounds"), ("penny", "pence")),
    "€": (("euro", "euros"), ("cent", "cents")),
}
SIGNS = {"%": "percent", "&": "and"}
WHOLE = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)"
MONEY = re.compile(rf"([$£€])({WHOLE})(?:\.([0-9]+))?( (?:thousand|[mb]illion|trillion)\b)?")
TIME = re.compile(r"(?<![0-9:])([01]?[0-9]|2[0-3]):([0-5][0-9])(?![0-9]|:[0-9])")
NUMBER = re.compile(rf"((?<![\w.])-)?({WHOLE})(?:\.([0-9]+)|(st|nd|rd|th|'?s)\b)?", re.IGNORECASE)
LONGEST = 15  # digits; more are read one by one


def spell_out(text: str) -> str:
    text = ABBREVIATION.sub(lambda match: _apart(ABBREVIATIONS[match[1].lower()], match), text)
    for pattern, read in ((MONEY, _money), (TIME, _time), (NUMBER, _number)):
        text = pattern.sub(lambda match, read=read: _apart(read(match), match), text)  # type: ignore[misc]
    return re.sub("[%&]", lambda match: _apart(SIGNS[match[0]], match), text)


def _apart(words: str, match: re.Match[str]) -> str:
    """With a space wherever they would touch a letter."""
    before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
    return " " * before.isalnum() + words + " " * after.isalnum()


def _money(match: re.Match[str]) -> str:
    sign, whole, fraction, scale = match.groups("")
    large, small = CURRENCIES[sign]
    if scale or len(fraction) > 2:
        return f"{_decimal(whole, fraction)}{scale} {large[1]}"
    amounts = (whole.lstrip("0") or "0", large), (str(int(fraction.ljust(2, "0"))), small)
    parts = [f"{_whole(count)} {names[count != '1']}" for count, names in amounts if count != "0"]
    return " ".join(parts) or f"zero {large[1]}"


def _time(match: re.Match[str]) -> str:
    hour, minute = map(int, match.groups())
    return f"{_words(hour)} " + ("oh " * (minute < 10) + _words(minute) if minute else "o'clock")


def _number(match: re.Match[str]) -> str:
    minus, whole, fraction, ending = match.groups("")
    plural = ending.lower() in ("s", "'s")
    if ending and not plural and len(whole) <= LONGEST:
        words = _words(int(whole.replace(",", "")), "ordinal")
    elif len(whole) == 4 and 1100 <= int(whole) < 2100 and not (fraction or minus):
        words = _words(int(whole), "year")
    else:
        words = _decimal(whole, fraction)
    return "minus " * bool(minus) + (re.sub("y$", "ie", words) + "s" if plural else words)


def _decimal(whole: str, fraction: str) -> str:
    return _whole(whole) + (f" point {_digits(fraction)}" if fraction else "")


def _whole(written: str) -> str:
    digits = written.replace(",", "")
    return _digits(digits) if len(digits) > LONGEST or digits[0] == "0" else _words(int(digits))


def _digits(digits: str) -> str:
    return " ".join(_words(int(digit)) for digit in digits)


def _words(number: int, kind: str = "cardinal") -> str:
    from num2words import num2words  # it loads fifty languages

    return re.sub(",| and(?= )", "", num2words(number, to=kind)).replace("-", " ")
