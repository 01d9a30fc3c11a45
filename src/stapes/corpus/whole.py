"""Reading a whole source as one test set: nothing is held out, and no repeat or leak is removed."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stapes.corpus.catalog import Source, find_source
from stapes.corpus.check import LONGEST_TEXT, check, refuse_model_labels
from stapes.corpus.config import PrepareSettings
from stapes.corpus.corrections import apply_corrections
from stapes.corpus.entry import Entry, Rejection, Row, Unread
from stapes.corpus.formats.names import split_named
from stapes.corpus.manifest import Utterance
from stapes.corpus.preparation import reverse_pairs
from stapes.errors import StapesError, some_of, suggest
from stapes.io.machine import usable_cores
from stapes.text.config import TextSettings

log = logging.getLogger(__name__)

LONGEST_TRANSCRIPT = 1_000_000  # characters: the most that is aligned with a hypothesis
MOST_LOGGED = 20  # the log names at most this many rejected rows


@dataclass(frozen=True)
class WholeSource:
    """Every row of a source, or of its chosen sets: each is an utterance or a rejection."""

    utterances: list[Utterance]  # with their texts as written, and only cleaned
    rejected: list[Rejection]
    unread: list[Unread]  # files that look like data, but gave no row


def read_whole(
    source: str,
    settings: PrepareSettings,
    splits: Sequence[str],
    captures: Path,
    needs_translations: bool = False,
    is_scored: bool = True,
) -> WholeSource:
    """Read and check a source with the readers of `prepare`, and log the rows that are rejected.

    Args:
        source: The path of a file or a folder, or the name of a known corpus.
        settings: How to read it. Their `text` is not applied.
        splits: The sets to keep, by their names or as `train`, `dev` or `test`. If empty, all.
        captures: The folder for the audio that piped commands write.
        needs_translations: Whether to reject a row that has no translation.
        is_scored: Whether its texts are references, which no model may have written.

    Raises:
        StapesError: The source cannot be read, lacks one of the sets, or loses a larger share of
            its rows than `prepare.max_rejected_share`, whose `auto` is half.
    """
    rows, unread = _read_sets(find_source(source), settings)
    if settings.corrections:
        apply_corrections(rows, Path(settings.corrections).expanduser())
    rows = _chosen(rows, splits, source)
    if is_scored:
        refuse_model_labels(rows)
    if settings.reverse:
        reverse_pairs(rows)
    if needs_translations:
        rows = list(map(_rejected_if_untranslated, rows))
    _make_ids_unique([row for row in rows if isinstance(row, Entry)])
    has_audio = any(isinstance(row, Entry) and row.audio for row in rows)
    as_written = settings.model_copy(update={"text": TextSettings()})
    longest_text = LONGEST_TRANSCRIPT if has_audio else LONGEST_TEXT
    checked = check(rows, as_written, captures, usable_cores(), longest_text=longest_text)
    whole = WholeSource(checked.splits["test"], checked.rejected, unread)
    _account_for_rejected(whole, settings, source)
    return whole


def _read_sets(corpus: Source, settings: PrepareSettings) -> tuple[list[Row], list[Unread]]:
    """Read all the rows into the split `test`, each with the name of its set as its `subset`."""
    try:
        names = tuple(corpus.sets(settings))
    except StapesError as error:
        raise StapesError(f"{error}{corpus.hint_to_pull()}") from None
    if len(names) > 1 and any(map(split_named, names)):
        # Listing them all keeps their names, and admits a set whose name is that of no split.
        settings = settings.model_copy(update={"train": names})
    reading = corpus.survey(settings)
    is_undivided = len(names) == 1 and {row.split for row in reading.rows} == {"train"}
    for row in reading.rows:
        row.subset = names[0] if is_undivided else row.subset or row.split
        row.split = "test"
    return reading.rows, reading.unread


def _chosen(rows: list[Row], splits: Sequence[str], source: str) -> list[Row]:
    """The rows of the sets that `splits` names. If they are of one set, they get no `subset`."""
    sizes = Counter(row.subset for row in rows)
    names = set() if splits else set(sizes)
    for wanted in splits:
        if not (matching := {name for name in sizes if wanted in (name, split_named(name))}):
            raise StapesError(f"--splits: {source} has no '{wanted}'. {suggest(wanted, sizes)}")
        names |= matching
    if len(names) > 1 and not splits:
        listing = ", ".join(f"{name} ({size:,})" for name, size in sizes.items())
        log.info("Scoring every set: %s. Choose among them with --splits.", listing)
    chosen = [row for row in rows if row.subset in names]
    if len(names) == 1:
        for row in chosen:
            row.subset = ""
    return chosen


def _rejected_if_untranslated(row: Row) -> Row:
    if isinstance(row, Rejection) or row.translation:
        return row
    reason = "it has no translation. Add one."
    return Rejection(row.id, reason, row.where, row.split, subset=row.subset)


def _make_ids_unique(entries: Sequence[Entry]) -> None:
    """Number the later rows that share an id, in place, so that each is scored."""
    taken, uses, repeats = {entry.id for entry in entries}, Counter[str](), []
    for entry in entries:
        uses[written := entry.id] += 1
        if uses[written] > 1:
            while (key := f"{written}-{uses[written]}") in taken:
                uses[written] += 1
            entry.id = key
            taken.add(key)
            repeats.append(f"{key} at {entry.where}")
    if repeats:
        log.warning(
            "Rows that repeat an earlier row's id are scored too, under a new one: %s.",
            some_of(repeats),
        )


def _account_for_rejected(whole: WholeSource, settings: PrepareSettings, source: str) -> None:
    if not (lost := len(whole.rejected)):
        return
    total = lost + len(whole.utterances)
    log.warning("%d of %d rows cannot be scored:", lost, total)
    for row in whole.rejected[:MOST_LOGGED]:
        log.warning("  %s", ": ".join(filter(None, (row.where, row.id, row.reason))))
    if lost > MOST_LOGGED:
        log.warning("  and %d more, which --json and --out list.", lost - MOST_LOGGED)
    if not whole.utterances:
        raise StapesError(f"{source}: none of its rows can be scored. Mend them.")
    if lost > settings.rejectable_share("dev") * total:
        raise StapesError(
            f"{source}: {lost} of its {total} rows cannot be scored. Mend them, or raise "
            "prepare.max_rejected_share."
        )
