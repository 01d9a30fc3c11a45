"""Text normalisation of a corpus's transcripts and translations, each in its own language."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from stapes.corpus.config import MORE_TEXT
from stapes.corpus.entry import Entry
from stapes.corpus.manifest import Note
from stapes.errors import some_of
from stapes.text.config import TextSettings
from stapes.text.languages import language_tag
from stapes.text.normalise import Normaliser, settled_for

log = logging.getLogger(__name__)

SAMPLE = 5000  # how many texts are sampled to decide whether a corpus is English


def normalise_texts(
    entries: Sequence[Entry], requested: TextSettings
) -> tuple[TextSettings, list[Note]]:
    """Normalise the entries' texts and translations, in place.

    Args:
        entries: All the entries of a corpus.
        requested: The recipe's `prepare.text` section.

    Returns:
        The settings that were applied to the transcripts, which a model inherits; and a note for
            each entry that has words which the lexicon lacks.
    """
    translated = defaultdict(list)
    for entry in entries:
        if entry.translation:
            translated[entry.language].append(entry)
    for language, group in translated.items():
        settings = requested.model_copy(update={"language": _tag_if_any(language), "lexicon": ""})
        normalise = Normaliser(settled_for((e.translation for e in _sample(group)), settings))
        for entry in group:
            entry.translation = normalise(entry.translation)

    transcribed = [entry for entry in entries if entry.split != MORE_TEXT]
    settings = settled_for((entry.text for entry in _sample(transcribed)), requested)
    if settings.spell_out != requested.spell_out:
        log.info(
            "The transcripts %s, so their numbers and abbreviations stay as they are written.%s",
            "are not in a language that prepare.text.spell_out knows"
            if requested.language
            else "do not seem to be in English",
            "" if requested.language else " Name their language in prepare.text.language.",
        )
    normalise, notes = Normaliser(settings), []
    for entry in entries:
        entry.text = normalise(entry.text)
        if normalise.unknown_words:
            notes.append(Note("not_in_lexicon", entry.id, some_of(normalise.unknown_words)))
    return settings, notes


def _sample(entries: Sequence[Entry]) -> Iterable[Entry]:
    return entries[:: 1 + len(entries) // SAMPLE]


def _tag_if_any(label: str) -> str:
    """The language tag for a label, or an empty string: a corpus may use any labels."""
    try:
        return label and language_tag(label)
    except ValueError:
        return ""
