"""From a user's text to the tokens of each piece that is spoken."""

import re

from stapes.errors import StapesError, some_of
from stapes.text.config import TextSettings
from stapes.text.normalise import APOSTROPHES, Normaliser, is_punctuation
from stapes.text.sentences import sentences_of, shortened
from stapes.text.vocabulary import SPACE, UNKNOWN, Vocabulary


def script_of(
    text: str, settings: TextSettings, vocabulary: Vocabulary, longest: int, place: str
) -> list[list[int]]:
    """No piece has more than `longest` tokens. Punctuation that the model lacks is passed over."""
    # Abbreviations lose their full stops, and the others end the sentences before they go.
    punctuated = Normaliser(settings.model_copy(update={"punctuation": "keep", "case": "keep"}))
    normalise, known = Normaliser(settings), set("".join(vocabulary.tokens[2:]).replace(SPACE, " "))

    def spoken(part: str) -> str:
        kept = (_in_place_of(c, known) if is_punctuation(c) else c for c in normalise(part))
        return " ".join("".join(kept).split())

    paragraphs = map(punctuated, re.split(r"\n\s*\n", text))
    pieces = [
        spoken(part)
        for paragraph in paragraphs
        for sentence in sentences_of(paragraph)
        for part in shortened(sentence, lambda own: len(vocabulary.encode(spoken(own))) <= longest)
    ]
    if not (
        pieces := [
            piece for piece in pieces if not all(map(is_punctuation, piece.replace(" ", "")))
        ]
    ):
        raise StapesError(f"{place}: has nothing to say. Give some words.")
    words = dict.fromkeys(word for piece in pieces for word in piece.split())
    if strange := [word for word in words if UNKNOWN in vocabulary.encode(word)]:
        characters = " ".join(sorted(set("".join(strange)) - known))
        what = f"the characters {characters}, in" if characters else "the words"
        raise StapesError(
            f"{place}: this model has never seen {what} {some_of([repr(w) for w in strange])}. "
            "Respell them, or leave them out."
        )
    return list(map(vocabulary.encode, pieces))


def _in_place_of(mark: str, known: set[str]) -> str:
    if mark in known:
        return mark
    return "'" * ("'" in known) if mark in APOSTROPHES else " "
