"""The labels of the auxiliary tasks that have their own: another transcript, or phones."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from stapes.corpus.config import PrepareSettings, SubtaskLabelSettings
from stapes.corpus.formats.keyed import split_key
from stapes.corpus.manifest import Note, Utterance
from stapes.errors import StapesError, some_of
from stapes.io.text_files import numbered_lines
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser


def add_subtask_labels(
    splits: Mapping[str, Sequence[Utterance]], settings: PrepareSettings, text: TextSettings
) -> list[Note]:
    """Fill the `labels` of the training and dev utterances, in place.

    Args:
        splits: The corpus, with its transcripts normalised.
        settings: The `prepare` section.
        text: The normalisation that the transcripts got, which a lexicon's words get too.

    Returns:
        A note for each utterance with a word that a subtask's lexicon lacks.

    Raises:
        StapesError: If a file of transcripts lacks an utterance, or has one twice.
    """
    utterances, notes = [*splits["train"], *splits["dev"]], []
    for name, own in settings.subtasks.items():
        text_of = _texts(own, name, utterances)
        normalise = Normaliser(
            text.model_copy(update={"lexicon": own.lexicon}) if own.lexicon else TextSettings()
        )
        for utterance in utterances:
            utterance.labels = {**(utterance.labels or {}), name: normalise(text_of(utterance))}
            if unknown := normalise.unknown_words:
                notes.append(Note("not_in_lexicon", utterance.id, f"{some_of(unknown)} ({name})"))
    return notes


def _texts(
    settings: SubtaskLabelSettings, name: str, utterances: Sequence[Utterance]
) -> Callable[[Utterance], str]:
    if not settings.transcripts:
        return lambda utterance: utterance.text
    file, ids = Path(settings.transcripts).expanduser(), {u.id for u in utterances}
    by_id: dict[str, str] = {}
    for place, line in numbered_lines(file):
        key, text = split_key(line.strip(), ids)
        if by_id.setdefault(key, text) != text:
            raise StapesError(f"{place}: {key} has another transcript above. Keep one.")
    if missing := [utterance.id for utterance in utterances if utterance.id not in by_id]:
        raise StapesError(
            f"{file}: has no line for {some_of(missing)}. prepare.{name}.transcripts needs one for "
            "each training and dev utterance: its id, a space and its text."
        )
    return lambda utterance: by_id[utterance.id]
