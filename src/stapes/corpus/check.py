"""Validating a corpus's rows. Every row is either kept or rejected with a reason."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.entry import Entry, Rejection, Row
from stapes.corpus.inspection import Inspector
from stapes.corpus.manifest import Note, Utterance
from stapes.corpus.texts import normalise_texts
from stapes.errors import StapesError
from stapes.io.console import track
from stapes.io.project import NO_PROJECT, ProjectPaths
from stapes.text.config import TextSettings

LONGEST_TEXT, LONGEST_ID = 20_000, 1000  # characters
CHUNK = 2000  # how many rows are handed to the threads at once

CONTENT = attrgetter(
    "audio", "noisy", "start", "end", "channel", "member", "matrix", "cell", "text", "translation"
)

Result = tuple[Utterance, list[Note]] | Rejection


@dataclass
class Checked:
    """The result of the check: the utterances that were kept, by split, and the rejections."""

    text: TextSettings  # the text normalisation that was applied
    splits: dict[str, list[Utterance]] = field(default_factory=lambda: {s: [] for s in SPLITS})
    places: dict[str, str] = field(default_factory=dict)  # each id's file and line in the source
    rejected: list[Rejection] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def check(
    rows: list[Row],
    settings: PrepareSettings,
    captures: Path,
    jobs: int,
    paths: ProjectPaths = NO_PROJECT,
    longest_text: int = LONGEST_TEXT,
) -> Checked:
    """Normalise the texts and decode all the audio, so that a bad file shows before training.

    Args:
        rows: The rows that were read. The list is emptied as they are checked, to save memory.
        settings: The recipe's `prepare` section.
        captures: The folder for the audio that piped commands write, or that Parquet files hold.
        jobs: How many threads decode the audio.
        paths: Tells which files are inside the project.
        longest_text: A row whose text has more characters is rejected.
    """
    # Dev and test come first, so that a training row is the one rejected for a repeated id.
    rows.sort(key=lambda row: row.split not in SPLITS[1:])
    _screen(rows, longest_text)
    text, notes = normalise_texts([row for row in rows if isinstance(row, Entry)], settings.text)
    checked = Checked(text, notes=notes)
    inspector = Inspector(settings, captures, paths, needs_text=_needs_text(rows, settings))
    for row, result in track(_inspect(rows, inspector, jobs), len(rows), "Checking"):
        if isinstance(result, Rejection):
            checked.rejected.append(result)
            continue
        utterance, notes = result
        checked.splits.setdefault(row.split, []).append(utterance)
        checked.places[row.id] = row.where
        checked.notes += notes
    return checked


def refuse_model_labels(rows: list[Row]) -> None:
    """Raise StapesError if a dev or test set has a row that a model has labelled."""
    for row in rows:
        if isinstance(row, Entry) and row.labelled_by_model and row.split in SPLITS[1:]:
            raise StapesError(
                f"{row.where}: is model-labelled, so a score on it would only tell how like "
                f"{row.labelled_by_model} a model is. Use such rows for training alone."
            )


def _needs_text(rows: list[Row], settings: PrepareSettings) -> bool:
    """Whether transcripts are required. They are not for speech that has only translations."""
    entries = [row for row in rows if isinstance(row, Entry) and row.audio]
    only_translated = any(e.translation for e in entries) and not any(e.text for e in entries)
    return not (settings.untranscribed or only_translated)


def _screen(rows: list[Row], longest_text: int) -> None:
    """Reject, in place, the rows whose faults show without opening any audio."""
    by_id: dict[str, Entry] = {}
    has_audio = any(isinstance(row, Entry) and row.audio for row in rows)
    for index, row in enumerate(rows):
        if isinstance(row, Rejection):
            continue
        if max(len(row.text), len(row.translation)) > longest_text or len(row.id) > LONGEST_ID:
            reason = (
                f"its text is over {longest_text} characters, or its id over {LONGEST_ID}. Cut it."
            )
            rows[index] = _rejection(row, reason)
        elif not (names := row.audio + row.noisy).isascii() and names != _printable(names):
            rows[index] = _rejection(row, "its file's name is not UTF-8. Rename it.")
        elif has_audio and not row.audio and row.split != MORE_TEXT:
            reason = "it names no audio file. Fill that in, or give it in prepare.more_text."
            rows[index] = _rejection(row, reason)
        elif (first := by_id.setdefault(row.id, row)) is not row:
            rows[index] = _repeated_id(row, first)


def _repeated_id(entry: Entry, first: Entry) -> Rejection:
    rejection = _rejection(entry, f"its id is also at {first.where}. Rename one, or remove it.")
    if first.split in SPLITS[1:] and CONTENT(entry) == CONTENT(first):
        if entry.split == first.split:
            rejection.kind = "repeat"
        elif entry.split not in SPLITS[1:]:
            rejection.kind = "held_out"
            rejection.reason = f"it is also at {_printable(first.where)}, and so is held out."
    return rejection


def _rejection(entry: Entry, reason: str) -> Rejection:
    key, reason, where = map(_printable, (entry.id[:LONGEST_ID], reason, entry.where))
    return Rejection(key, reason, where, entry.split, subset=entry.subset)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _inspect(rows: list[Row], inspector: Inspector, jobs: int) -> Iterator[tuple[Row, Result]]:
    def inspect(row: Row) -> Result:
        if isinstance(row, Rejection):
            return row
        try:
            return inspector(row)
        except (StapesError, OSError) as error:
            return _rejection(row, str(StapesError.of(error)))

    rows.reverse()
    with ThreadPoolExecutor(jobs) as pool:
        while rows:
            chunk = [rows.pop() for _ in range(min(CHUNK, len(rows)))]
            decodes = any(isinstance(row, Entry) and not inspector.trusts(row) for row in chunk)
            yield from zip(chunk, (pool.map if decodes else map)(inspect, chunk), strict=True)
