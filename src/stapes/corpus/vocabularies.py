"""Training all of a recipe's tokenizers on a training set."""

from collections import defaultdict
from collections.abc import Sequence

from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary
from stapes.text.vocabulary import Vocabulary


def learn_vocabularies(utterances: Sequence[Utterance], settings: VocabSettings) -> Vocabulary:
    """Train the main tokenizer and any auxiliary ones.

    Args:
        utterances: The training set.
        settings: The recipe's `vocab` section.

    Returns:
        The main vocabulary. It also holds the auxiliary ones, the tokens that each target language
            uses, and the names of a TTS model's voices.
    """
    texts, by_language = [], defaultdict(list)
    for utterance in utterances:
        texts.append(utterance.text)
        if settings.of == "translation" and utterance.translation:
            by_language[utterance.language].append(utterance.translation)
    if settings.of == "translation" and not by_language:
        raise StapesError(
            "the corpus has no translations. Give pairs of sentences, a table with a translation "
            "column, or a Kaldi folder with a translation file."
        )
    if len(by_language) > 1 and "" in by_language:
        raise StapesError(
            f"some translations name their language, and others, such as '{by_language[''][0]}', "
            "do not. Name it for all."
        )
    translations = [text for group in by_language.values() for text in group]
    vocabulary = learn_vocabulary(translations or texts, settings)
    vocabulary.of = settings.of
    for name, other_settings in settings.others.items():
        try:
            vocabulary.others[name] = learn_vocabulary(texts, other_settings)
        except StapesError as error:
            raise StapesError(str(error).replace("vocab.", f"vocab.{name}.")) from None
    for language in sorted(by_language.keys() - {""}):
        used = {token for row in vocabulary.encode_all(by_language[language]) for token in row}
        vocabulary.languages[language] = sorted(used)
    if (kind := settings.voices) != "none":
        vocabulary.voice_kind, vocabulary.voices = kind, _voices(utterances, kind)
    return vocabulary


def _voices(utterances: Sequence[Utterance], kind: str) -> list[str]:
    example_ids = {getattr(utterance, kind): utterance.id for utterance in utterances}
    if "" in example_ids:
        raise StapesError(
            f"{example_ids['']} has no {kind}. Give the corpus an accent column or a utt2accent "
            "file, or set vocab.voices=speaker."
        )
    return sorted(example_ids)
