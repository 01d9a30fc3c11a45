"""Learning all of a recipe's vocabularies from a training set."""

from collections import defaultdict
from collections.abc import Sequence

from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary
from stapes.text.vocabulary import Vocabulary


def learn_vocabularies(utterances: Sequence[Utterance], settings: VocabSettings) -> Vocabulary:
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
    translations = [text for own in by_language.values() for text in own]
    vocabulary = learn_vocabulary(translations or texts, settings)
    vocabulary.of = settings.of
    for name, own in settings.others.items():
        try:
            vocabulary.others[name] = learn_vocabulary(texts, own)
        except StapesError as error:
            raise StapesError(str(error).replace("vocab.", f"vocab.{name}.")) from None
    for language in sorted(by_language.keys() - {""}):
        used = {token for row in vocabulary.encode_all(by_language[language]) for token in row}
        vocabulary.languages[language] = sorted(used)
    if (kind := settings.voices) != "none":
        vocabulary.voice_kind, vocabulary.voices = kind, _voices(utterances, kind)
    return vocabulary


def _voices(utterances: Sequence[Utterance], kind: str) -> list[str]:
    owners = {getattr(utterance, kind): utterance.id for utterance in utterances}
    if "" in owners:
        raise StapesError(
            f"{owners['']} has no {kind}. Give the corpus an accent column or a utt2accent file, "
            "or set vocab.voices=speaker."
        )
    return sorted(owners)
