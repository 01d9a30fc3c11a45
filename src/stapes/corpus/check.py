"""Turning a source's rows into utterances. Every row comes out kept or rejected."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stapes.audio.reading import read_audio
from stapes.console import track
from stapes.corpus.entry import Entry, Row
from stapes.corpus.manifest import SPLITS, Rejection, Utterance
from stapes.errors import StapesError

SHORTEST_SECONDS = 0.05
OVERSHOOT_SECONDS = 0.1  # a segment that ends this little past its file is clipped to it


def check(rows: Sequence[Row], jobs: int) -> tuple[dict[str, list[Utterance]], list[Rejection]]:
    """Decode all the audio, so that a bad file shows now and not hours into training."""
    splits: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    rejected = []
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(_measure, _reject_repeats(rows))
        for row, result in track(zip(rows, results, strict=True), len(rows), "Checking audio"):
            if isinstance(result, Rejection):
                rejected.append(replace(result, split=row.split))
            else:
                splits[row.split].append(result)
    return splits, rejected


def _reject_repeats(rows: Sequence[Row]) -> Iterator[Row]:
    first_seen: dict[str, Entry] = {}
    for row in rows:
        if isinstance(row, Entry) and (first := first_seen.setdefault(row.id, row)) is not row:
            yield Rejection(row.id, f"its id is also at {first.where}. Rename one.", row.where)
        else:
            yield row


def _measure(row: Row) -> Utterance | Rejection:
    if isinstance(row, Rejection):
        return row
    stated = None if row.end is None else row.end - row.start
    try:
        samples, rate = read_audio(row.audio, row.start, stated)
    except StapesError as error:
        return Rejection(row.id, str(error), row.where)
    duration = len(samples) / rate
    if stated is not None and stated - duration > OVERSHOOT_SECONDS:
        reason = f"it ends at {row.end:g} s, past the end of {row.audio}. Correct the times."
        return Rejection(row.id, reason, row.where)
    if duration < SHORTEST_SECONDS:
        reason = f"it has only {duration:g} s of audio in {row.audio}. Replace or remove it."
        return Rejection(row.id, reason, row.where)
    text = " ".join(unicodedata.normalize("NFC", row.text).split())
    checksum = hashlib.sha256(b"%d " % rate + samples.tobytes()).hexdigest()[:16]
    audio = os.path.realpath(row.audio)
    return Utterance(row.id, audio, row.start, duration, text, row.speaker, checksum)
