"""Language tags, and the rules of letter case that depend on the language."""

import re
import unicodedata

from stapes.errors import suggest

# A BCP 47 tag such as nl, en-GB, sr-Latn-RS, es-419 or de-CH-1996, written in lower case.
TAG = re.compile(r"([a-z]{2,3})(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?((?:-[a-z0-9]{4,8})*)")
TURKIC = ("tr", "az", "crh", "gag", "tt")  # their Latin alphabets have a dotless i
DOTLESS_I, DOTTED_CAPITAL_I, DOT_ABOVE = "\u0131", "\u0130", "\u0307"
IRISH_PREFIX = re.compile(r"\b([nt])(?=[AEIOUÁÉÍÓÚ])")
GREEK_ACCENT = re.compile("(?<=[\u0391-\u03a9\u0308])\u0301")


def language_tag(written: str) -> str:
    """The BCP 47 tag for a code, a locale or an English name: `nld`, `nl_BE.UTF-8` or `Dutch`.

    Raises ValueError if it is none of those.
    """
    from babel.core import Locale, get_global  # imported late, since it is slow to load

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
    """The language of a tag, without its script or region: `en` for `en-GB`."""
    return tag.lower().replace("_", "-").partition("-")[0]


def lower_case(text: str, language: str = "") -> str:
    """Lower-case a text by the rules of the language with this tag, or else by Unicode's."""
    language = primary_language(language)
    if language in TURKIC:
        text = text.replace("I", DOTLESS_I).replace(f"i{DOT_ABOVE}", "i")
    elif language == "ga":
        text = IRISH_PREFIX.sub(r"\1-", text)  # nAthair is n-athair; nathair is another word
    return text.replace(DOTTED_CAPITAL_I, "i").lower()  # lower() would add a combining dot


def upper_case(text: str, language: str = "") -> str:
    """Upper-case a text by the rules of the language with this tag, or else by Unicode's."""
    language = primary_language(language)
    if language in TURKIC:
        text = text.replace("i", DOTTED_CAPITAL_I)
    elif language == "el":  # Greek capitals have no accents
        unaccented = GREEK_ACCENT.sub("", unicodedata.normalize("NFD", text.upper()))
        return unicodedata.normalize("NFC", unaccented)
    return text.upper()


def fold_case(text: str, language: str = "") -> str:
    """Case-fold a text, so that texts that differ only in case become equal.

    Unless the language is Turkic, the dotted and the dotless i become equal too, since a capital I
    may stand for either.
    """
    folded = lower_case(unicodedata.normalize("NFC", text), language).casefold()
    if primary_language(language) not in TURKIC:
        folded = folded.replace(DOTLESS_I, "i").replace(f"i{DOT_ABOVE}", "i")
    return unicodedata.normalize("NFC", folded)
