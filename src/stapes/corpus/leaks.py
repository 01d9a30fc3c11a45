"""Detecting data leakage: training utterances whose audio or text is in the dev or test set."""

from collections.abc import Sequence

from stapes.corpus.leaked_audio import leaked_audio
from stapes.corpus.leaked_text import leaked_text
from stapes.corpus.manifest import Utterance


def find_leaks(
    held_out: Sequence[Utterance],
    training: Sequence[Utterance],
    more_text: Sequence[Utterance] = (),
) -> dict[str, str]:
    """Find the utterances that must not be trained on.

    Speech is judged by its audio alone, since many corpora have several speakers read one prompt.
    Text-only data is judged by its words.

    Args:
        held_out: The dev and test utterances.
        training: The whole training set. A phrase that is common in it is no leak.
        more_text: The utterances from `prepare.more_text`.

    Returns:
        The reason for each leak, by the id of the training or `more_text` utterance.
    """
    leaks = leaked_audio(held_out, [utterance for utterance in training if utterance.audio])
    if more_text or not all(utterance.audio for utterance in training):
        spoken = {utterance.id for utterance in training if utterance.audio}
        texts = leaked_text(held_out, training, more_text)
        leaks |= {key: reason for key, reason in texts.items() if key not in spoken}
    return leaks
