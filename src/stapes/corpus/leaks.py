"""What may not be trained on, because the dev or the test set has it."""

from collections.abc import Sequence

from stapes.corpus.leaked_audio import leaked_audio
from stapes.corpus.leaked_text import leaked_text
from stapes.corpus.manifest import Utterance


def find_leaks(
    held_out: Sequence[Utterance],
    training: Sequence[Utterance],
    more_text: Sequence[Utterance] = (),
) -> dict[str, str]:
    """Why each of these may not be trained on, by its id. Empty if all may.

    Speech is judged by its audio alone, since many corpora have several speakers read one prompt.
    Written text is judged by its words. It takes all of the training set at once, as a phrase that
    is common there recurs by nature.
    """
    leaks = leaked_audio(held_out, [utterance for utterance in training if utterance.audio])
    if more_text or not all(utterance.audio for utterance in training):
        spoken = {utterance.id for utterance in training if utterance.audio}
        texts = leaked_text(held_out, training, more_text)
        leaks |= {key: reason for key, reason in texts.items() if key not in spoken}
    return leaks
