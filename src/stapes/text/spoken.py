"""From a transcript as a person writes it to what a model can be expected to hear."""

import re
from typing import NamedTuple

from stapes.errors import StapesError, some_of
from stapes.text.config import TextSettings
from stapes.text.english import MAX_DIGITS, spell_out
from stapes.text.languages import primary_language
from stapes.text.normalise import Normaliser
from stapes.text.tokenizer import Tokenizer

DIGITS = re.compile(r"\d{1,3}(?:[.,\xa0\u202f']\d{3})+(?!\d)|\d+")  # also with thousands marked
UNSPELLABLE = ("am",)  # num2words never returns for some of Amharic's numbers


class SpokenWord(NamedTuple):
    """A word of a transcript, such as "2", and how a model's tokens spell it, such as "two"."""

    written: str
    spoken: str  # empty if they cannot


def numbers_in_words(text: str, language: str) -> str:
    """Spell out a text's numbers, by default in English. In an unknown language they stay."""
    if not DIGITS.search(text):
        return text
    if (language := primary_language(language)) in ("", "en"):
        return spell_out(text)
    if language in UNSPELLABLE:
        return text
    from num2words import num2words  # imported late, since it loads fifty languages

    def in_words(digits: re.Match[str]) -> str:
        whole = re.sub(r"\D", "", digits[0])
        numbers = [whole] if len(whole) <= MAX_DIGITS and int(whole[0]) else whole
        return "".join(f" {num2words(int(number), lang=language)} " for number in numbers)

    try:
        return DIGITS.sub(in_words, text)
    except (NotImplementedError, OverflowError):
        return text


def spoken_words(text: str, settings: TextSettings, tokenizer: Tokenizer) -> list[SpokenWord]:
    """Normalise a user's transcript, and find a form of each word that the tokenizer can encode.

    A word with unknown tokens is tried again without its punctuation, in lower case and in upper
    case, and then with its numbers in words.

    Raises:
        StapesError: The text has no words, or most of them have no such form.
    """
    fallbacks = [
        Normaliser(settings.model_copy(update={"case": case, "punctuation": "remove"}))
        for case in ("keep", "lower", "upper")
    ]

    def encodable(word: str) -> str | None:
        forms = (word, *(normalise(word) for normalise in fallbacks))
        return next((f for f in forms if tokenizer.unk_id not in tokenizer.encode(f)), None)

    def spoken(word: str) -> SpokenWord:
        if (form := encodable(word)) is not None:
            return SpokenWord(form, form)
        in_words = " ".join(numbers_in_words(word, settings.language).split())
        return SpokenWord(fallbacks[0](word) or word, encodable(in_words) or "")

    written = Normaliser(settings)(text).split()
    forms = {word: spoken(word) for word in dict.fromkeys(written)}
    if not (words := [forms[word] for word in written if forms[word].written]):
        raise StapesError("the transcript has no words. Give those of the recording.")
    unknown = [repr(word.written) for word in words if not word.spoken]
    if len(unknown) > len(words) / 2:
        raise StapesError(
            f"the model has no tokens for {some_of([*dict.fromkeys(unknown)])}. Use a model of "
            "that language, or write them as its training transcripts would."
        )
    return words
