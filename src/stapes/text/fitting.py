"""Writing a user's text in the tokens that a model has."""

from stapes.errors import StapesError, some_of
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser
from stapes.text.vocabulary import UNKNOWN, Vocabulary


def fitted_tokens(text: str, settings: TextSettings, vocabulary: Vocabulary) -> list[int]:
    """A word that the model cannot write is tried without its punctuation, and in either case."""
    plainer = [
        Normaliser(settings.model_copy(update={"case": case, "punctuation": "remove"}))
        for case in ("keep", "lower", "upper")
    ]
    words = Normaliser(settings)(text).split()
    fitted = {}
    for word in dict.fromkeys(words):
        forms = (word, *(normalise(word) for normalise in plainer))
        fitted[word] = next((own for own in forms if UNKNOWN not in vocabulary.encode(own)), None)
    if strange := [repr(word) for word, form in fitted.items() if form is None]:
        raise StapesError(
            f"the model has no tokens for {some_of(strange)}. Write them as its training "
            "transcripts would, with numbers in words."
        )
    if not (tokens := vocabulary.encode(" ".join(filter(None, map(fitted.get, words))))):
        raise StapesError("the transcript has no words. Give those of the recording.")
    return tokens
