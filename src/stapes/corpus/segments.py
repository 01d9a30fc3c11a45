"""Detecting rows that share a recording, but do not say which segment of it is theirs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from stapes.corpus.entry import Entry

REASONS = {
    "end": "it has a start and no end, and the recording has later rows. Give each an end or a "
    "duration, or name that column in prepare.columns.end.",
    "start": "it has an end and no start, and the recording has earlier rows. Give each a start, "
    "or name that column in prepare.columns.start.",
    "times": "other rows give the same audio other transcripts, and no known column says which "
    "part each is of. Name the columns in prepare.columns.start, end or channel.",
}


def unplaced(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    """Yield each entry whose audio would include other rows' speech too, with the reason.

    It also sets `rounding` to 0 in a recording that has several segments, where a duration is a
    segment's and not the whole file's.
    """
    uses = Counter(entry.audio for entry in entries)
    doubtful = {e.audio for e in entries if (e.missing_times or e.rounding) and uses[e.audio] > 1}
    recordings = defaultdict(list)
    for entry in entries if doubtful else ():
        if entry.audio in doubtful:
            recordings[entry.audio, entry.member, entry.channel].append(entry)
    for rows in recordings.values():
        last_start = max(row.start for row in rows)
        first_end = min((row.end for row in rows if row.end is not None), default=0)
        wrong = {
            "end": any(row.start < last_start for row in rows if row.missing_times == "end"),
            "start": any(
                (row.end or 0) > first_end for row in rows if row.missing_times == "start"
            ),
            "times": len({row.text for row in rows if row.missing_times == "times"}) > 1,
        }
        for row in rows:
            if last_start:
                row.rounding = 0
            if wrong.get(row.missing_times):
                yield row, REASONS[row.missing_times]
