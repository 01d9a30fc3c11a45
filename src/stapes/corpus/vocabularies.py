"""Training all of a recipe's tokenizers on a training set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.text.config import VocabSettings
from stapes.text.learning import auto_size, auto_type, has_text, is_learnt, learn_vocabulary
from stapes.text.vocabulary import Vocabulary


def decide_auto(
    utterances: Sequence[Utterance], settings: VocabSettings
) -> dict[str, tuple[int | str, str]]:
    """Decide each `auto` type and size of a vocabulary that is to be learnt.

    Args:
        utterances: The training set.
        settings: The recipe's `vocab` section.

    Returns:
        Each value and its reason by dotted key, such as `vocab.source.size`. There is none for a
            vocabulary that has no text to learn from.
    """
    sections = {"vocab": settings} | {f"vocab.{n}": other for n, other in settings.others.items()}
    undecided = {name: s for name, s in sections.items() if s.size == "auto" and is_learnt(s)}
    if not undecided:
        return {}
    texts, by_language = _training_text(utterances, settings)
    decisions: dict[str, tuple[int | str, str]] = {}
    for name, section in undecided.items():
        own_texts = _main_text(texts, by_language)
        if name != "vocab":
            own_texts = [
                utterance.text_for(name.removeprefix("vocab.")) for utterance in utterances
            ]
        if not has_text(own_texts):
            continue
        if str(section.type) == "auto":
            kind, reason, size = auto_type(own_texts, settings.most_subwords)
            decisions |= {f"{name}.type": (kind, reason), f"{name}.size": size}
        else:
            decisions[f"{name}.size"] = auto_size(own_texts, section)
    return decisions


def learn_vocabularies(
    utterances: Sequence[Utterance], settings: VocabSettings, resolved: VocabSettings | None = None
) -> Vocabulary:
    """Train the main tokenizer and any auxiliary ones.

    Args:
        utterances: The training set.
        settings: The recipe's `vocab` section.
        resolved: That section with what `decide_auto` gave filled in, if it has been called.

    Returns:
        The main vocabulary. It also holds the auxiliary ones, the tokens that each target language
            uses, and the names of a TTS model's voices.
    """
    resolved = resolved or settings
    texts, by_language = _training_text(utterances, settings)
    if resolved.type == "auto":
        decided = {key: value for key, (value, _) in decide_auto(utterances, settings).items()}
        kind, size = decided.get("vocab.type", "unigram"), decided.get("vocab.size", settings.size)
        resolved = resolved.model_copy(update={"type": kind, "size": size})
    settings = settings.model_copy(update={"type": resolved.type})
    vocabulary = learn_vocabulary(_main_text(texts, by_language), settings, resolved.size)
    vocabulary.of = settings.of
    for name, other_settings in settings.others.items():
        try:
            size = resolved.others[name].size
            own_texts = [utterance.text_for(name) for utterance in utterances]
            vocabulary.others[name] = learn_vocabulary(own_texts, other_settings, size)
        except StapesError as error:
            raise StapesError(str(error).replace("vocab.", f"vocab.{name}.")) from None
    for language in sorted(by_language.keys() - {""}):
        used = {token for row in vocabulary.encode_all(by_language[language]) for token in row}
        vocabulary.languages[language] = sorted(used)
    if (kind := settings.voices) != "none":
        vocabulary.voice_kind, vocabulary.voices = kind, _voices(utterances, kind)
    return vocabulary


def _training_text(
    utterances: Sequence[Utterance], settings: VocabSettings
) -> tuple[list[str], dict[str, list[str]]]:
    """The transcripts, and if the model writes translations, those by their language."""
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
    return texts, by_language


def _main_text(texts: list[str], by_language: Mapping[str, list[str]]) -> list[str]:
    """What the main vocabulary is learnt from: the translations, if there are any."""
    return [text for group in by_language.values() for text in group] or texts


def _voices(utterances: Sequence[Utterance], kind: str) -> list[str]:
    example_ids = {getattr(utterance, kind): utterance.id for utterance in utterances}
    if "" in example_ids:
        raise StapesError(
            f"{example_ids['']} has no {kind}. Give the corpus an accent column or a utt2accent "
            "file, or set vocab.voices=speaker."
        )
    return sorted(example_ids)
