"""The order in which utterances follow each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from stapes.corpus.manifest import Utterance


def documents(utterances: Iterable[Utterance]) -> list[list[int]]:
    """The positions of each document's utterances, in order.

    Where the corpus names no document, a recording that has several segments is one, and
    otherwise a speaker. Segments go by their onsets, and all else by the corpus's order.
    """
    rows = [
        (u.document, u.audio if u.member is None and u.matrix is None else "", u.speaker, u.start)
        for u in utterances
    ]
    segments, found = Counter(row[1] for row in rows if row[1]), defaultdict(list)
    for position, (document, audio, speaker, start) in enumerate(rows):
        recording = audio if segments[audio] > 1 else ""
        found[document or recording or speaker].append((recording, start, position))
    return [
        [row[2] for row in (sorted(own) if _in_one_recording(own) else own)]
        for own in found.values()
    ]


def _in_one_recording(rows: list[tuple[str, float, int]]) -> bool:
    return all(row[0] and row[0] == rows[0][0] for row in rows)
