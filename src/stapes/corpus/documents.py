"""Grouping utterances into documents, for models that use the previous utterance as context."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from stapes.corpus.manifest import Utterance


def documents(utterances: Iterable[Utterance]) -> list[list[int]]:
    """Return the indices of each document's utterances, in the order in which they follow.

    Where the corpus names no document, a recording with several segments counts as one, and
    otherwise a speaker does. The segments of one recording are ordered by their start times. All
    other utterances keep the corpus's order.
    """
    rows = [
        (u.document, u.audio if u.member is None and u.matrix is None else "", u.speaker, u.start)
        for u in utterances
    ]
    segments = Counter(audio for _, audio, _, _ in rows if audio)
    groups = defaultdict(list)
    for position, (document, audio, speaker, start) in enumerate(rows):
        recording = audio if segments[audio] > 1 else ""
        groups[document or recording or speaker].append((recording, start, position))
    return [
        [position for _, _, position in (sorted(group) if _in_one_recording(group) else group)]
        for group in groups.values()
    ]


def _in_one_recording(rows: list[tuple[str, float, int]]) -> bool:
    first_recording = rows[0][0]
    return all(recording and recording == first_recording for recording, _, _ in rows)
