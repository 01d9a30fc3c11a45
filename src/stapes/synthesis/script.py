"""The TTS text front end: normalising a user's text, splitting it and tokenizing it."""

import re

from stapes.errors import StapesError, some_of
from stapes.text.config import TextSettings
from stapes.text.normalise import APOSTROPHES, Normaliser, is_punctuation
from stapes.text.sentences import sentences_of, shortened
from stapes.text.tokenizer import Tokenizer, token_characters
from stapes.text.vocabulary import SPACE


def script_of(
    text: str, settings: TextSettings, tokenizer: Tokenizer, longest: int, place: str
) -> list[list[int]]:
    """Split a text into sentences, and tokenize each for a TTS model.

    Punctuation that the tokenizer lacks is skipped.

    Args:
        text: What to say.
        settings: The text normalisation of the training corpus.
        tokenizer: The model's tokenizer.
        longest: The most tokens in one piece. A longer sentence is split further.
        place: What error messages call the text.

    Returns:
        The token ids of each piece, in order.

    Raises:
        StapesError: The text has no words, or has some that the tokenizer cannot encode.
    """
    # A first pass keeps the punctuation that ends sentences. Abbreviations lose their full stops.
    punctuated = Normaliser(settings.model_copy(update={"punctuation": "keep", "case": "keep"}))
    normalise = Normaliser(settings)
    known = {character.replace(SPACE, " ") for character in token_characters(tokenizer)}

    def spoken(part: str) -> str:
        kept = (_known_mark(c, known) if is_punctuation(c) else c for c in normalise(part))
        return " ".join("".join(kept).split())

    def fits(part: str) -> bool:
        return len(tokenizer.encode(spoken(part))) <= longest

    paragraphs = map(punctuated, re.split(r"\n\s*\n", text))
    pieces = [
        spoken(part)
        for paragraph in paragraphs
        for sentence in sentences_of(paragraph)
        for part in shortened(sentence, fits)
    ]
    pieces = [piece for piece in pieces if not all(map(is_punctuation, piece.replace(" ", "")))]
    if not pieces:
        raise StapesError(f"{place}: has nothing to say. Give some words.")
    words = dict.fromkeys(word for piece in pieces for word in piece.split())
    if unknown := [word for word in words if tokenizer.unk_id in tokenizer.encode(word)]:
        characters = " ".join(sorted(set("".join(unknown)) - known))
        what = f"the characters {characters}, in" if characters else "the words"
        raise StapesError(
            f"{place}: this model has never seen {what} {some_of([repr(w) for w in unknown])}. "
            "Respell them, or leave them out."
        )
    return list(map(tokenizer.encode, pieces))


def _known_mark(mark: str, known: set[str]) -> str:
    """Keep a punctuation mark that the tokenizer has, and otherwise replace or drop it."""
    if mark in known:
        return mark
    if mark in APOSTROPHES:
        return "'" if "'" in known else ""
    return " "
