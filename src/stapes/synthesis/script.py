"""The TTS text front end: normalising a user's text, splitting it and tokenizing it."""

import re
import unicodedata
from typing import NamedTuple

from anyascii import anyascii

from stapes.errors import StapesError, some_of
from stapes.text.config import TextSettings
from stapes.text.normalise import APOSTROPHES, SYMBOL, Normaliser, is_punctuation
from stapes.text.sentences import sentences_of, shortened
from stapes.text.tokenizer import Tokenizer, token_characters
from stapes.text.vocabulary import SPACE

SENTENCE_PAUSE, PARAGRAPH_PAUSE, LONGEST_PAUSE = 0.2, 0.6, 60.0  # seconds

# Markdown's headings and list items are read as paragraphs, and its other marks not at all.
LAYOUT = {
    r"(?m)^ *#{1,6} +(.*?)[ #]*$": r"\n\1\n",
    r"(?m)^ *[-*+•] +(?=\S)": "\n",
    r"(?m)^ *(?:>+(?= |$)|[-=*_]{3,} *$)": "",
    r"!?\[([^\[\]]*)\]\([^\s()]+(?: \"[^\"\n]*\")?\)": r"\1",  # a link
    r"[`|]|~~": " ",
}
NUMBERED_ITEM = r"(?m)^ *(?={}[.)] )"


class Piece(NamedTuple):
    """What the model speaks at once: a sentence, or a part of a long one."""

    text: str
    tokens: list[int]


Sentence = list[Piece]
Script = list[list[Sentence]]  # paragraphs


def script_of(
    text: str, settings: TextSettings, tokenizer: Tokenizer, longest: int, place: str
) -> Script:
    """Write a text as it will be spoken, split it into sentences, and tokenize each.

    Punctuation that the tokenizer lacks is skipped, and a Latin letter that it lacks, such as é,
    is replaced by plain ones.

    Args:
        text: What to say.
        settings: The text normalisation of the training corpus.
        tokenizer: The model's tokenizer.
        longest: The most tokens in one piece. A longer sentence is split further.
        place: What error messages call the text.

    Returns:
        The paragraphs, each a list of sentences, each a list of pieces. None is empty.

    Raises:
        StapesError: The text has no words, or has some that the tokenizer cannot encode.
    """
    # A first pass keeps the punctuation that ends sentences. Abbreviations lose their full stops.
    spelling = "none" if settings.spell_out == "none" else "aloud"
    punctuated = Normaliser(
        settings.model_copy(update={"punctuation": "keep", "case": "keep", "spell_out": spelling})
    )
    normalise = Normaliser(settings.model_copy(update={"spell_out": "none"}))
    known = {character.replace(SPACE, " ") for character in token_characters(tokenizer)}

    def piece_of(part: str) -> Piece:
        spoken = " ".join("".join(_known_form(c, known) for c in normalise(part)).split())
        return Piece(spoken, tokenizer.encode(spoken))

    def pieces_of(sentence: str) -> Sentence:
        parts = shortened(sentence, lambda part: len(piece_of(part).tokens) <= longest)
        return [piece for piece in map(piece_of, parts) if has_words(piece.text)]

    text = _without_markup(text, tokenizer)
    paragraphs = (sentences_of(punctuated(part)) for part in re.split(r"\n\s*\n", text))
    script = [[*filter(None, map(pieces_of, sentences))] for sentences in paragraphs]
    if not (script := [*filter(None, script)]):
        raise StapesError(f"{place}: has nothing to say. Give some words.")
    words = dict.fromkeys(as_text(script).split())
    if unknown := [word for word in words if tokenizer.unk_id in tokenizer.encode(word)]:
        characters = " ".join(sorted(set("".join(unknown)) - known))
        what = f"the characters {characters}, in" if characters else "the words"
        raise StapesError(
            f"{place}: this model has never seen {what} {some_of([repr(w) for w in unknown])}. "
            "Respell them, or leave them out."
        )
    return script


def as_text(script: Script) -> str:
    """What will be spoken: a line for each piece, and an empty line between paragraphs."""
    return "\n\n".join(
        "\n".join(piece.text for sentence in paragraph for piece in sentence)
        for paragraph in script
    )


def with_pauses(script: Script, sentence: float, paragraph: float) -> list[tuple[float, Piece]]:
    """Each piece, after the seconds of silence that come before it."""
    if not (0 <= sentence <= LONGEST_PAUSE and 0 <= paragraph <= LONGEST_PAUSE):
        raise StapesError(f"a pause lasts from 0 to {LONGEST_PAUSE:g} s. Give it in seconds.")
    timed, pause = [], 0.0
    for sentences in script:
        for pieces in sentences:
            for piece in pieces:
                timed.append((pause, piece))
                pause = 0
            pause = sentence
        pause = paragraph
    return timed


def _without_markup(text: str, tokenizer: Tokenizer) -> str:
    """The text with its layout as empty lines. Only the model's own symbols keep their brackets."""
    for marks, replacement in LAYOUT.items():
        text = re.sub(marks, replacement, text)
    if re.search(NUMBERED_ITEM.format(1), text):  # or else a wrapped line began with a number
        text = re.sub(NUMBERED_ITEM.format(r"\d{1,2}"), "\n", text)
    return SYMBOL.sub(lambda s: s[0] if s[0] in tokenizer.tokens else f" {s[0][1:-1]} ", text)


def has_words(text: str) -> bool:
    """Whether it has anything but spaces and punctuation."""
    return not all(map(is_punctuation, text.replace(" ", "")))


def _known_form(character: str, known: set[str]) -> str:
    """A character as the tokenizer can take it, or as it is if there is no such form."""
    if character in known:
        return character
    if character in APOSTROPHES:
        return "'" if "'" in known else ""
    if is_punctuation(character):
        return " "
    plain = unicodedata.normalize("NFKC", character)  # of a ligature, or a full-width letter
    if character.isalpha() and "LATIN" in unicodedata.name(plain[0], ""):
        return plain if known.issuperset(plain) else anyascii(plain)
    return character
