"""Language tags, and the rules of letter case that depend on the language."""

import re
import unicodedata

from stapes.errors import suggest

# Such as nl, en-GB, sr-Latn-RS, es-419 or de-CH-1996, in lower case.
TAG = re.compile(r"([a-z]{2,3})(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?((?:-[a-z0-9]{4,8})*)")
TURKIC = ("tr", "az", "crh", "gag", "tt")  # in Latin letters, they have an i with no dot
DOTLESS_I, DOTTED_CAPITAL_I, DOT_ABOVE = "\u0131", "\u0130", "\u0307"
IRISH_PREFIX = re.compile(r"\b([nt])(?=[AEIOUÁÉÍÓÚ])")
GREEK_ACCENT = re.compile("(?<=[\u0391-\u03a9\u0308])\u0301")


def language_tag(written: str) -> str:
    """The BCP 47 tag for a code, a locale or an English name: `nld`, `nl_BE.UTF-8` or `Dutch`.

    Raises ValueError if it is none of those.
    """
    from babel.core import Locale, get_global  # only a recipe that states a language waits for it

    plain = written.strip().lower().partition(".")[0].replace("_", "-")
    if parts := TAG.fullmatch(plain):
        code, script, region, variants = parts.groups("")
        code = get_global("language_aliases").get(code, code).partition("_")[0]
        if code in get_global("likely_subtags") and code != "und":
            return code + script.title() + region.upper() + variants
    named = {name.lower(): code for code, name in Locale("en").languages.items()}
    if plain in named:
        return str(named[plain]).replace("_", "-")
    nearest = suggest(plain, named)
    hint = f" ({nearest})" if nearest.startswith("Did you mean") else ""
    raise ValueError(f"no language has that tag or name{hint}")


def primary_language(tag: str) -> str:
    """`en` for `en-GB`."""
    return tag.lower().replace("_", "-").partition("-")[0]


def lower_case(text: str, language: str = "") -> str:
    """By the rules of the language with this tag, or else by those that most languages share."""
    language = primary_language(language)
    if language in TURKIC:
        text = text.replace("I", DOTLESS_I).replace(f"i{DOT_ABOVE}", "i")
    elif language == "ga":
        text = IRISH_PREFIX.sub(r"\1-", text)  # nAthair is n-athair; nathair is another word
    return text.replace(DOTTED_CAPITAL_I, "i").lower()  # or its dot would stay, as a mark


def upper_case(text: str, language: str = "") -> str:
    """As `lower_case`."""
    language = primary_language(language)
    if language in TURKIC:
        text = text.replace("i", DOTTED_CAPITAL_I)
    elif language == "el":  # Greek capitals have no accents
        unaccented = GREEK_ACCENT.sub("", unicodedata.normalize("NFD", text.upper()))
        return unicodedata.normalize("NFC", unaccented)
    return text.upper()


def fold_case(text: str, language: str = "") -> str:
    """A form for comparing, in which texts that differ only in case are equal.

    With no language, a capital I may stand for the i with a dot or without, so those two are equal.
    """
    folded = lower_case(unicodedata.normalize("NFC", text), language).casefold()
    if primary_language(language) not in TURKIC:
        folded = folded.replace(DOTLESS_I, "i").replace(f"i{DOT_ABOVE}", "i")
    return unicodedata.normalize("NFC", folded)
