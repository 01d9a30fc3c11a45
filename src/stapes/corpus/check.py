"""Checking a corpus's rows. Every one comes out kept or rejected."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from stapes.console import track
from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.entry import Entry, Row
from stapes.corpus.inspection import Inspector
from stapes.corpus.manifest import Note, Rejection, Utterance
from stapes.corpus.texts import normalise_texts
from stapes.errors import StapesError
from stapes.text.config import TextSettings

LONGEST_TEXT, LONGEST_ID = 20_000, 1000  # characters
CHUNK = 2000  # rows that are under way at once

Result = tuple[Utterance, list[Note]] | str  # or the reason to reject


@dataclass
class Checked:
    text: TextSettings  # as they were applied
    splits: dict[str, list[Utterance]] = field(default_factory=lambda: {s: [] for s in SPLITS})
    rejected: list[Rejection] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def check(rows: list[Row], settings: PrepareSettings, captures: Path, jobs: int) -> Checked:
    """Decode all the audio, so that a bad file shows now and not hours into training.

    It empties `rows` as it goes, to spare memory.
    """
    # Held-out sets first: where training repeats one of their utterances, training gives way.
    rows.sort(key=lambda row: row.split not in SPLITS[1:])
    _screen(rows)
    text, notes = normalise_texts([row for row in rows if isinstance(row, Entry)], settings.text)
    checked = Checked(text, notes=notes)
    heard: dict[str, Utterance] = {}
    held_out = set()
    for row, result in track(
        _inspect(rows, Inspector(settings, captures), jobs), len(rows), "Checking"
    ):
        if isinstance(result, str):
            checked.rejected.append(Rejection(row.id, result, row.where, row.split))
            continue
        utterance, notes = result
        if (first := heard.setdefault(utterance.checksum, utterance)) is not utterance:
            same = "audio" if utterance.audio else "texts"
            if row.split not in SPLITS[1:] and first.id in held_out:
                reason = f"it has the same {same} as {first.id}, which is held out. Remove one."
                checked.rejected.append(Rejection(row.id, reason, row.where, row.split))
                continue
            notes.append(Note("repeated", row.id, f"the same {same} as {first.id}"))
        if row.split in SPLITS[1:]:
            held_out.add(row.id)
        if utterance.audio and not (utterance.text or settings.untranscribed):
            notes.append(Note("empty", row.id, ""))
        checked.splits.setdefault(row.split, []).append(utterance)
        checked.notes += notes
    if text.lexicon:
        kept = {u.id for split in checked.splits.values() for u in split}
        checked.notes = [note for note in checked.notes if note.id in kept]
    return checked


def _screen(rows: list[Row]) -> None:
    """What needs no audio."""
    first_seen: dict[str, str] = {}
    spoken = any(isinstance(row, Entry) and row.audio for row in rows)
    for index, row in enumerate(rows):
        if isinstance(row, Rejection):
            continue
        reason = ""
        if max(len(row.text), len(row.translation)) > LONGEST_TEXT or len(row.id) > LONGEST_ID:
            reason = (
                f"its text is over {LONGEST_TEXT} characters, or its id over {LONGEST_ID}. Cut it."
            )
        elif not row.audio.isascii() and row.audio != _printable(row.audio):
            reason = "its file's name is not UTF-8. Rename it."
        elif spoken and not row.audio and row.split != MORE_TEXT:
            reason = "it names no audio file. Fill that in, or give it in prepare.more_text."
        elif row.id in first_seen:
            reason = f"its id is also at {first_seen[row.id]}. Rename one, or remove it."
        if reason:
            rows[index] = Rejection(
                _printable(row.id[:LONGEST_ID]), reason, _printable(row.where), row.split
            )
            continue
        first_seen[row.id] = row.where


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _inspect(rows: list[Row], inspector: Inspector, jobs: int) -> Iterator[tuple[Row, Result]]:
    def inspect(row: Row) -> Result:
        try:
            return inspector(row) if isinstance(row, Entry) else row.reason
        except (StapesError, OSError) as error:
            return str(StapesError.of(error))

    rows.reverse()
    with ThreadPoolExecutor(jobs) as pool:
        while rows:
            chunk = [rows.pop() for _ in range(min(CHUNK, len(rows)))]
            decodes = any(isinstance(row, Entry) and not inspector.trusts(row) for row in chunk)
            yield from zip(chunk, (pool.map if decodes else map)(inspect, chunk), strict=True)
